"""The report for a terminal or a log."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from distcheck.reports.common.text import printable, table
from distcheck.reports.suite import kernel_causes
from distcheck.reports.suite.causes import BrokenClause, causes, notices
from distcheck.reports.suite.model import (
    BROKEN,
    FAILING,
    Clause,
    Difference,
    Result,
    Run,
    Status,
    tally,
    verdict,
)
from distcheck.reports.suite.terminal_hooks import lacks_a_hook, missing_hooks, print_hooks
from distcheck.reports.suite.values import show, show_pair

_STYLES: dict[Status, str] = {"pass": "green", "known": "yellow", "unsupported": "dim"}
_MAX_VALUE = 600
_MAX_DIFFERENCES = 3
_IN_EVERY_CASE = (
    "It raises in every case. Does it take the array of one rank, without --launcher? Or is it "
    "another collective than --collective says?"
)


def heading(result: Result) -> str:
    return printable(f"{result.status.upper()} {result.check}  {result.subject}  {result.mode}")


def explain(result: Result, clause: Clause | None) -> str:
    """Returns the heading of `result`, then its clause, its evidence and how to reproduce it."""
    rows = []
    if clause:
        rows += [("Clause", clause.text), ("Source", clause.source)]
        rows.append(("Basis", clause.explained_basis))
    for difference in result.differences[:_MAX_DIFFERENCES]:
        rows += _difference(difference)
    if len(result.differences) > _MAX_DIFFERENCES:
        rows.append(("", f"and {len(result.differences) - _MAX_DIFFERENCES} more differences"))
    if result.raised:
        rows.append(("Value" if result.raised.meaning else "Raised", _cut(str(result.raised))))
        rows.append(("At", "\n".join(result.raised.frames)))
    rows += [("Reason", result.reason), ("Note", result.note)]
    if result.same_as:
        rows.append(("Accept", _expectation(result.same_as.model_dump(exclude={"subjects"}))))
    rows += [("Stacks", result.stacks), ("Log", result.log), ("Repro", result.repro)]
    return "\n".join([heading(result), *table(rows)])


def _expectation(entry: dict[str, Any]) -> str:
    """The entry of an expectation file that accepts the given outcomes, and no others."""
    keys = ("cases", "subjects", "modes", "outcomes", "reason")
    fields = {key: value for key in keys if (value := entry.get(key))}
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items()]
    return "\n".join(["[[known]]", *lines, "strict = false"])


def _difference(difference: Difference) -> list[tuple[str, str]]:
    expected, got = map(_cut, show_pair(difference.expected, difference.got))
    if difference.bound:
        expected += f" ± {difference.bound:.3g}"
    if difference.reference_agrees:
        expected += " (the reference agrees)"
    where = "" if difference.rank is None else f"on worker {difference.rank}"
    return [
        ("Value", " ".join(filter(None, [difference.label, where]))),
        ("Replicas", "" if difference.inputs is None else _cut(show(difference.inputs))),
        ("Expected", expected),
        ("Got", f"{got} ({difference.symptom})" if difference.symptom else got),
    ]


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_VALUE else f"{text[:_MAX_VALUE]} ..."


def counts(results: list[Result]) -> Text:
    """Returns a line such as `990 pass, 4 known of 994`."""
    parts = (
        Text(f"{count} {status}", "red" if status in FAILING else _STYLES.get(status, ""))
        for status, count in tally(results).items()
    )
    return Text(", ").join(parts) + f" of {len(results)}"


def print_report(run: Run, console: Console, *, verbose: bool = False) -> None:
    print_failures(run, console, verbose=verbose)
    print_totals(run, console)


def print_failures(run: Run, console: Console, *, verbose: bool = False) -> None:
    """Prints failures, and then the broken clauses and the missing hooks.

    Unless `verbose`, one failure stands for a clause's, and one for all that lack a hook. Those
    of a kernel are grouped by their cause.
    """
    if not verbose:
        kernels = [name for name, info in run.subjects.items() if info.kind == "kernel"]
        for name in kernels:
            _print_kernel_causes([r for r in run.results if r.subject == name], run, console)
        others = [r for r in run.results if r.subject not in kernels or r.status not in BROKEN]
        run = run.model_copy(update={"results": others})
    found = causes(run)
    hooks = missing_hooks(found)
    if verbose:
        shown = [result for cause in found for result in cause.failures]
        shown += [result for result in run.results if result.status == "known"]
    else:
        shown = [of_a_subject[0].failures[0] for of_a_subject in hooks.values()]
        shown += [result for cause in found for result in _examples(cause)]
    for result in shown:
        _print_explained(result, run, console)

    listed = [cause for cause in found if not all(map(lacks_a_hook, cause.failures))]
    if listed:
        console.print(Text("\nBroken clauses, the most basic first:", "bold"))
    for cause in listed:
        console.print(Text(printable(_summary(cause))), soft_wrap=True)
    for name, of_a_subject in hooks.items():
        print_hooks(name, of_a_subject, console)


def _print_explained(
    result: Result, run: Run, console: Console, more: Sequence[tuple[str, str]] = ()
) -> None:
    text = Text("\n".join([explain(result, run.clauses.get(result.clause)), *table([*more])]))
    text.stylize(_STYLES.get(result.status, "bold red"), 0, len(result.status))
    console.print(Text("\n") + text, soft_wrap=True)


def _print_kernel_causes(results: list[Result], run: Run, console: Console) -> None:
    """One failure stands for each cause. Refusals come last, since they may be on purpose."""
    refusals, groups = kernel_causes.grouped(results)
    for failures in groups:
        first, rows = failures[0], []
        if len(failures) > 1:
            conditions = kernel_causes.conditions(failures, results)
            rows.append(("Alike", " ".join([f"{len(failures):,} in all.", *conditions])))
        entry = {"cases": kernel_causes.patterns(failures), "outcomes": [first.outcome]}
        if first.raised and 1 < len(failures) == sum(r.status != "unsupported" for r in results):
            rows.append(("Hint", _IN_EVERY_CASE))
        rows.append(
            ("Accept", _expectation({**entry, "subjects": [first.subject], "reason": "Say why."}))
        )
        _print_explained(first, run, console, rows)
    for refusal in refusals:
        values = f"{refusal.parameter} = {', '.join(refusal.refused)}"
        rows = [
            ("Alike", f"{len(refusal.failures):,} in all. It raises in every case with {values}."),
            ("Hint", f"If that is on purpose, give {refusal.option}"),
        ]
        _print_explained(refusal.failures[0], run, console, rows)


def print_totals(run: Run, console: Console) -> None:
    """Prints the notices, each subject's totals, and the verdict."""
    for notice, cases in notices(run.results).items():
        more = f" and {len(cases) - 1} more" * (len(cases) > 1)
        line = f"\nNotice: {cases[0].check}{more} on {cases[0].subject}. {notice}"
        console.print(Text(printable(line), "yellow"), soft_wrap=True)

    console.print()
    width = max(map(len, run.subjects), default=0)
    for name, subject in run.subjects.items():
        if results := [result for result in run.results if result.subject == name]:
            about = "  ".join(filter(None, [f"{subject.size:<10}", subject.library]))
            line = printable(f"{name:<{width}}  {about}  ")
            console.print(Text(line) + counts(results), soft_wrap=True)
    if gpus := run.environment.get("GPUs"):
        console.print(Text(printable(f"The GPUs were {gpus}."), "yellow"), soft_wrap=True)
    console.print(_verdict(run), soft_wrap=True)


def _examples(cause: BrokenClause) -> list[Result]:
    """The first failure that is the subject's own, and the first that TensorFlow shares."""
    failures = [result for result in cause.failures if not lacks_a_hook(result)]
    own = [result for result in failures if not result.same_as]
    shared = [result for result in failures if result.same_as]
    return own[:1] + shared[:1]


def _summary(cause: BrokenClause) -> str:
    broken = ", ".join(f"{n} {status}" for status, n in tally(cause.failures).items())
    if shared := sum(1 for result in cause.failures if result.same_as):
        broken += f" ({shared} as in TensorFlow itself)"
    blocked = f", which blocks {cause.blocked}" if cause.blocked else ""
    return f"  {cause.clause}  {cause.subject}  {broken}{blocked}"


def _verdict(run: Run) -> Text:
    found = verdict(run.results, run.complete)
    style = {"fail": "bold red", "pass": "bold green"}.get(found.status, "bold yellow")
    more = " Add -v to see them." * ("known" in found.headline)
    return Text(f"{found.headline}.", style) + Text(
        more if run.complete else " The run was cut short.", "not bold"
    )
