"""The part of a repro that stands in for the runner."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from distcheck.conformance.repro.cluster import report_success
from distcheck.conformance.repro.watchdog import Watchdog
from distcheck.conformance.suite.encoding import same
from distcheck.reports.suite.values import show_pair


def reproduce(
    check: Callable[[Any], None], t: Any, executor: Any, twin: Sequence[Any], watchdog: Watchdog
) -> NoReturn:
    """Runs the check, prints each value that is wrong, and ends the process."""
    watchdog.start()
    try:
        with executor.case():
            check(t)
    finally:
        wrong = 0
        for index, seen in enumerate(t.observations):
            if "got" not in seen:
                continue
            expected = seen["expected"] if "expected" in seen else twin[index]
            if not same(seen["got"], expected, seen.get("bound", 0.0)):
                wrong += 1
                stated, got = show_pair(expected, seen["got"])
                print(f"FAIL {seen['label']}\n  Expected  {stated}\n  Got       {got}")
    print(f"{wrong} of {len(t.observations)} values are wrong.", flush=True)
    if not wrong and "REPRO_FOLDER" in os.environ:
        report_success(t.worker)
    t.exchange(None)  # No worker may end while another still needs it.
    if watchdog.is_debugged and "REPRO_FOLDER" not in os.environ:
        sys.exit(int(wrong > 0))  # `python -m pdb` outlives this.
    os._exit(int(wrong > 0))  # A tidy exit would wait for the cluster's servers.
