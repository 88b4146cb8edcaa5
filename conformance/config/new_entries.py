"""The entries that `--write-expect` adds to a file for the failures of a run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tomlkit
from tomlkit.items import Array

from distcheck.adapters.subjects.capabilities import MODES
from distcheck.conformance.suite.catalogue import Catalogue
from distcheck.reports.common.text import printable
from distcheck.reports.suite.evidence import cut
from distcheck.reports.suite.model import BROKEN, Result, Run
from distcheck.reports.suite.values import show_pair


def for_failures(run: Run, catalogue: Catalogue) -> Iterator[dict[str, Any]]:
    """One TOML table for each subject and clause, or more if its cases fail in different modes."""
    by_clause: dict[tuple[str, str, str], list[Result]] = {}
    for result in run.results:
        # A kernel's outcomes name causes, each of which deserves a reason of its own.
        cause = result.outcome if run.subjects[result.subject].kind == "kernel" else ""
        by_clause.setdefault((result.subject, result.clause, cause), []).append(result)
    default = {(case.id, case.mode) for case in catalogue.cases}
    for (subject, clause, _), results in by_clause.items():
        for modes, failures in _by_modes(results, default).items():
            cases = list(dict.fromkeys(failure.check for failure in failures))
            yield {
                "cases": tomlkit.item(cases).multiline(len(cases) > 1),
                "reason": printable(f"Not yet explained. It breaks: {run.clauses[clause].text}"),
                "subjects": [subject],
                "modes": list(modes),
                "outcomes": _outcomes(failures),
            }


def _by_modes(
    results: list[Result], default: set[tuple[str, str]]
) -> dict[tuple[str, ...], list[Result]]:
    """Groups the failures among one clause's results by the modes that their entry is to name.

    Each mode has other default cases. So that these share an entry, a case that failed wherever it
    ran is also listed for the clause's other failing modes, if it is no default case there.
    """
    failures = [result for result in results if result.status in BROKEN]
    failed = {(failure.check, failure.mode) for failure in failures}
    failing_modes = [mode for mode in MODES if any(failure.mode == mode for failure in failures)]
    mixed = {result.check for result in results if result.status not in BROKEN}

    def is_listed(case: str, mode: str) -> bool:
        return (case, mode) in failed or (case not in mixed and (case, mode) not in default)

    groups: dict[tuple[str, ...], list[Result]] = {}
    for failure in failures:
        modes = tuple(mode for mode in failing_modes if is_listed(failure.check, mode))
        groups.setdefault(modes, []).append(failure)
    return groups


def _outcomes(failures: list[Result]) -> Array:
    """Each outcome on a line, with a comment that shows the wrong answer which it stands for."""
    array = tomlkit.array()
    for outcome, failure in sorted({f.outcome: f for f in reversed(failures)}.items()):
        array.add_line(outcome, comment=_in_words(failure) or None)
    array.add_line(indent="")
    return array


def _in_words(failure: Result) -> str:
    if failure.differences:
        first = failure.differences[0]
        expected, got = map(cut, show_pair(first.expected, first.got))
        label = f"{first.label}: " if first.label else ""
        text = f"{label}got {got}, expected {expected}"
    else:
        text = cut(str(failure.raised or failure.reason))
    return printable(text.replace("\n", " ")).strip()
