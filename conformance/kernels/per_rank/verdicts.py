"""Turns the answers of all ranks into one result."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from distcheck.conformance.kernels.per_rank.cases import RankCase
from distcheck.conformance.kernels.per_rank.group import KernelAttempt
from distcheck.conformance.kernels.per_rank.messages import Tried
from distcheck.conformance.runner.judge import make_result, with_short_paths
from distcheck.reports.suite.model import Difference, Raised, Result, Status


def verdict(case: RankCase, subject: str, attempt: KernelAttempt) -> Result:
    def result(status: Status, **fields: Any) -> Result:
        log = attempt.log * (status != "pass")
        return make_result(
            case, subject, status, seconds=round(attempt.seconds, 4), log=log, **fields
        )

    lost, answers = attempt.lost, dict(sorted(attempt.answers.items()))
    if lost and not (lost.hung and attempt.has_raised):
        status: Status = "timeout" if lost.hung else "crash"
        stacks = with_short_paths(lost.stacks)
        return result(
            status, outcome=status, reason=f"{str(lost)[0].upper()}{str(lost)[1:]}.", stacks=stacks
        )
    for rank, answer in attempt.answers.items():  # Those that raise later may only have noticed.
        if answer.has_raised:
            note = f"It was raised on rank {rank}." + " Others waited for that in vain." * bool(
                lost
            )
            return result("fail", outcome=answer.outcome, raised=_raised(answer), note=note)
    for answer in answers.values():
        if answer.outcome:
            return result("fail", outcome=answer.outcome, **_explained(answer.evidence))
    for rank, answer in answers.items():
        if answer.digest != answers[0].digest:
            return result("fail", outcome="ranks differ", **_apart(rank, answers[0], answer))
    return result("pass")


def _raised(answer: Tried) -> Raised:
    message = answer.evidence["Fault"].partition(": ")[2]
    frames = answer.evidence["At"].splitlines()
    return Raised(type=answer.outcome.removeprefix("raises "), message=message, frames=frames)


def _explained(evidence: dict[str, str]) -> dict[str, Any]:
    fault = evidence["Fault"]
    expected, got = (
        evidence.get("Expected", evidence.get("Before")),
        evidence.get("Got", evidence.get("After")),
    )
    if expected is None or got is None:
        return {"reason": f"{fault[0].upper()}{fault[1:]}."}
    (expected, _, bound), (got, _, symptom) = expected.partition(" ± "), got.partition(" (")
    inputs = list(map(_number, evidence.get("Inputs", "").split()))
    difference = Difference(
        label=fault,
        expected=_number(expected),
        got=_number(got),
        inputs={"replicas": inputs} if inputs else None,
        bound=min(float(bound or 0), 1e308),
        symptom=symptom.removesuffix(")"),
    )
    return {"differences": [difference]}


def _apart(rank: int, first: Tried, other: Tried) -> dict[str, Any]:
    what = f"ranks 0 and {rank} are not bitwise equal"
    for index, (ours, theirs) in enumerate(zip(first.head, other.head, strict=True)):
        if ours != theirs:
            return _explained(
                {"Fault": f"{what}, at element {index}", "Expected": ours, "Got": theirs}
            )
    return _explained({"Fault": f"{what}, behind their first {len(first.head)} elements"})


def _number(text: str) -> int | float | str:
    """It stays text if JSON has no number for it."""
    for kind in int, float:
        with contextlib.suppress(ValueError):
            if math.isfinite(number := kind(text)) and str(number) == text:
                return number
    return text
