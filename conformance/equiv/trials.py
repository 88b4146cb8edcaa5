"""Tries the remedies that need no edit on the user's own program, and says what remained."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from distcheck.conformance.equiv.request import Request
from distcheck.reports.equiv.model import Equivalence, Finding


@dataclass(frozen=True)
class Trial:
    finding: Finding
    keras_fix: str = ""
    """Without one, the remedy is to run all of the script in the strategy's scope."""


def run(
    trials: list[Trial],
    request: Request,
    report: Equivalence,
    compare: Callable[[Request], Equivalence],
) -> None:
    """Tries all of them together. What was hidden behind a failure goes into the report."""
    findings = [trial.finding for trial in trials]
    fixes = tuple(dict.fromkeys(trial.keras_fix for trial in trials if trial.keras_fix))
    enclose, failed = (
        not all(t.keras_fix for t in trials),
        any(f.cause == "fails" for f in findings),
    )
    latest = max(finding.step or 1 for finding in findings)
    after = compare(
        replace(
            request,
            subject=replace(request.subject, keras_fixes=(*request.subject.keras_fixes, *fixes)),
            enclose=request.enclose or enclose,
            steps=request.steps if failed else min(request.steps, latest),
            stages=max(finding.stage for finding in findings),
            trials=request.trials - 1 if failed else 0,
        )
    )
    if after.reason == "interrupted":
        raise KeyboardInterrupt
    changes = [f"the Keras fix{'es' * (len(fixes) > 1)} {', '.join(fixes)}"] * bool(fixes)
    how = " and ".join(changes + ["all of the script in the scope"] * enclose)
    for finding in findings:
        finding.tried = f"With {how}, {_result(finding, after)}."
    if failed:
        compared = {step.stage for step in report.steps}
        for found in after.findings:
            if not any(is_same(found, earlier) for earlier in report.findings):
                found.evidence.append(f"It lies behind the failure, and shows with {how}.")
                report.findings.append(found)
        report.steps += [step for step in after.steps if step.stage not in compared]


def is_same(one: Finding, other: Finding) -> bool:
    same = (one.stage, one.cause, one.affects) == (other.stage, other.cause, other.affects)
    if one.cause == "fails":
        return same and one.evidence[:1] == other.evidence[:1]
    return same and (one.where == other.where or not (one.where and other.where))


def _result(finding: Finding, after: Equivalence) -> str:
    if any(is_same(finding, found) for found in after.findings):
        return "it is still there"
    left = [found for found in after.findings if not found.allowed]
    if after.verdict == "unknown":
        return f"it could not be told what remains: {after.reason}"
    if any(found.cause == "fails" for found in left) and finding.cause != "fails":
        return "the program fails"
    return f"this is gone. What remains: {', '.join(map(_named, left)) or 'nothing'}"


def _named(finding: Finding) -> str:
    inside = f" in the {finding.affects}" * (finding.affects != "training")
    return finding.cause + inside + f" at {finding.where}" * bool(finding.where)
