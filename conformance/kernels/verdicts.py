"""Turns the answers of a kernel's processes into one result."""

from __future__ import annotations

from typing import Any

from distcheck.conformance.kernels.group import KernelAttempt
from distcheck.conformance.kernels.messages import Tried
from distcheck.conformance.runner.judge import make_result, with_short_paths
from distcheck.conformance.suite.cases import Case
from distcheck.reports.suite.model import Difference, Result, Status


def verdict(case: Case, subject: str, attempt: KernelAttempt) -> Result:
    def result(status: Status, **fields: Any) -> Result:
        log = "" if status == "pass" else attempt.log
        seconds = round(attempt.seconds, 4)
        return make_result(case, subject, status, seconds=seconds, log=log, **fields)

    lost, answers = attempt.lost, dict(sorted(attempt.answers.items()))
    if lost and not (lost.hung and attempt.has_raised):
        status: Status = "timeout" if lost.hung else "crash"
        stacks = with_short_paths(lost.stacks)
        return result(status, outcome=status, reason=_sentence(str(lost)), stacks=stacks)
    for rank, answer in attempt.answers.items():  # Those that raise later may only have noticed.
        if answer.raised:
            note = f"It was raised on rank {rank}." if len(answers) > 1 or lost else ""
            if lost:
                note += " Others waited for that in vain."
            return result("fail", outcome=answer.outcome, raised=answer.raised, note=note)
    for answer in answers.values():
        if answer.difference:
            return result("fail", outcome=answer.outcome, differences=[answer.difference])
        if answer.outcome:
            return result("fail", outcome=answer.outcome, reason=_sentence(answer.text))
    for rank, answer in answers.items():
        if answer.digest != answers[0].digest:
            return result("fail", outcome="ranks differ", **_apart(rank, answers[0], answer))
    return result("pass", notice=answers[0].text)


def _apart(rank: int, first: Tried, other: Tried) -> dict[str, Any]:
    what = f"ranks 0 and {rank} are not bitwise equal"
    for index, (ours, theirs) in enumerate(zip(first.head, other.head, strict=False)):
        if repr(ours) != repr(theirs):  # That tells the two zeros apart.
            label = f"{what}, at element {index}"
            return {"differences": [Difference(label=label, expected=ours, got=theirs)]}
    return {"reason": _sentence(f"{what}, after their first {len(first.head)} elements")}


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
