"""Dumps of a child's Python stacks, which faulthandler writes on a crash or on request."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
from pathlib import Path

from distcheck.conformance.processes.waiting import wait_briefly


def enable_dumps(folder: str, pid: int) -> None:
    """Has this child, which the controller knows as `pid`, dump stacks on a crash or SIGUSR1."""
    descriptor = os.open(f"{folder}/stacks-{pid}", os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(descriptor)
    faulthandler.register(signal.SIGUSR1, descriptor)


def read(folder: str | Path, pid: int, *, dump_now: bool) -> str:
    """Returns what a child has dumped. With `dump_now`, first has it dump its present stacks."""
    path = Path(folder, f"stacks-{pid}")
    sizes = [0]

    def are_written() -> bool:
        sizes.append(path.stat().st_size)
        return sizes[-1] == sizes[-2] > 0

    with contextlib.suppress(OSError):
        if dump_now:
            os.kill(pid, signal.SIGUSR1)
            wait_briefly(are_written, pause=0.05)
    text = path.read_text(errors="replace") if path.exists() else ""
    return text.partition("\nExtension modules:")[0]


def is_in_garbage_collector(stacks: str) -> bool:
    """Whether a dump has faulthandler's marker for a thread that is in the garbage collector."""
    return "  Garbage-collecting" in stacks.splitlines()
