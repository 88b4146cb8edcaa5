"""Finds out whether a program's own call of `keras_fixes.apply` is what makes it differ."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv import recurrence
from distcheck.conformance.equiv.locating import sources
from distcheck.conformance.equiv.request import Request
from distcheck.reports.equiv.model import Equivalence, Finding

_REMEDY = (
    "If a loss divides by a replica count that is stored in a constant, take that out: "
    "the fixes cannot see it, and correct the loss again. Otherwise the fault is distcheck's. "
    "Until it is mended, give `apply` the names of only those fixes that you need."
)


def blame_where_due(
    call: Location, request: Request, report: Equivalence, compare: Callable[[Request], Equivalence]
) -> list[Finding]:
    """Compares without the call. Returns the findings that disappear, now pointing at the call."""
    findings = [finding for finding in report.findings if not finding.allowed]
    last_stage = max(finding.stage for finding in findings)
    without = compare(replace(request, own_fixes=False, trials=0, stages=last_stage))
    if without.reason == "interrupted":
        raise KeyboardInterrupt
    if without.verdict == "unknown" or recurrence.failures(without):  # It has not got as far.
        return []
    remaining = {(found.stage, found.cause, found.affects) for found in without.findings}
    compared = {step.stage for step in without.steps}
    blamed = [
        finding
        for finding in findings
        if finding.stage in compared
        and (finding.stage, finding.cause, finding.affects) not in remaining
    ]
    for finding in blamed:
        finding.title += ", because of the Keras fixes"
        if call:
            finding.where, finding.source = sources.shown(call, "the difference comes with this")
        else:
            finding.where = finding.source = None
        finding.fix, finding.keras_fault = _REMEDY, ""
        finding.tried = "Without the program's call of keras_fixes.apply, this is gone."
    return blamed
