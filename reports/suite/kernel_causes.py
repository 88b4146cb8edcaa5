"""Groups a kernel's failures by their cause, so that many of one kind hide no other."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from distcheck.reports.suite.model import BROKEN, Result

_OPTIONS = ("dtype", "op", "ranks")
"""The parameters that have an option of their own. `-k` chooses among the others."""
_LIMITED = (*_OPTIONS, "parts", "layout", "collective")


@dataclass(frozen=True)
class Refusal:
    """The kernel raises in every case in which one parameter has one of some values."""

    failures: list[Result]
    parameter: str
    refused: list[str]
    taken: list[str]

    @property
    def option(self) -> str:
        """What leaves those cases out."""
        if self.parameter in _OPTIONS:
            return f"--{self.parameter} {','.join(self.taken)}"
        return f"-k '{' and '.join(f'not {self.parameter}={x}' for x in self.refused)}'"


def parameters(case_id: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=(\w+)", case_id))


def grouped(results: Sequence[Result]) -> tuple[list[Refusal], list[list[Result]]]:
    """Returns what one subject refuses, and its other failures by what goes wrong, and where."""
    if not any(result.status in BROKEN for result in results):
        return [], []
    tried = [result for result in results if result.status in {*BROKEN, "pass", "known"}]
    refusals = []
    while found := [each for name in _LIMITED if (each := _refusal(tried, name))]:
        refusals.append(widest := max(found, key=lambda each: len(each.failures)))
        tried = [
            r for r in tried if parameters(r.check).get(widest.parameter) not in widest.refused
        ]
    groups: dict[tuple[str, ...], list[Result]] = {}
    for failure in (result for result in tried if result.status in BROKEN):
        place = failure.raised.frames[-1:] if failure.raised else []
        groups.setdefault((failure.outcome, *place), []).append(failure)
    return refusals, list(groups.values())


def _by_value(results: Sequence[Result], name: str) -> dict[str, list[Result]]:
    found: dict[str, list[Result]] = {}
    for result in results:
        found.setdefault(parameters(result.check).get(name, ""), []).append(result)
    return found


def _refusal(tried: Sequence[Result], name: str) -> Refusal | None:
    by_value = {value: same for value, same in _by_value(tried, name).items() if value}
    refused = [
        value
        for value, same in by_value.items()
        if all(result.raised and result.status == "fail" for result in same)
    ]
    taken = [value for value in by_value if value not in refused]
    if not (refused and taken):
        return None
    return Refusal([r for value in refused for r in by_value[value]], name, refused, taken)


def conditions(failures: Sequence[Result], results: Sequence[Result]) -> Iterator[str]:
    """Names the rank counts, dtypes or ops, among those that were judged, that failures keep to."""
    clauses = {failure.clause for failure in failures}  # Others say nothing of what they need.
    judged = [*failures, *(r for r in results if r.clause in clauses and r.status == "pass")]
    for name in (*_LIMITED, "root"):
        failing = _by_value(failures, name)
        passing = [value for value in _by_value(judged, name) if value and value not in failing]
        if passing and "" not in failing:
            if len(failing) <= len(passing):
                yield f"It fails only with {name} = {', '.join(failing)}."
            else:
                yield f"It never fails with {name} = {', '.join(passing)}."


def patterns(failures: Sequence[Result]) -> list[str]:
    """For an expectation: each clause, with the parameters that all its failures share."""
    found = []
    for clause in dict.fromkeys(failure.clause for failure in failures):
        first, *others = (parameters(f.check).items() for f in failures if f.clause == clause)
        shared = [f"{k}={v}" for k, v in first if all((k, v) in other for other in others)]
        found.append(f"{clause}[{','.join(shared)}]" if shared else clause)
    return found
