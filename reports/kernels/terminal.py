"""What `distcheck kernels` found, for a terminal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from rich.text import Text

from distcheck.reports.common.text import printable, table
from distcheck.reports.kernels.model import KernelResult, ScheduleFile

_MOST_EXPLAINED = 3
_MOST_CHARACTERS = 1000


def area_line(results: Sequence[KernelResult]) -> Text:
    """Sums up the results of one area."""
    failed = [result for result in results if result.status != "pass"]
    status = (failed[-1].status.upper(), "red") if failed else ("pass", "green")
    count = f"{len(failed):,} of " * bool(failed) + cases(len(results))
    return Text.assemble("  ", (f"{status[0]:<8}", status[1]), f"{results[0].area:<20}{count}")


def cases(count: int) -> str:
    return f"{count:,} case" + "s" * (count != 1)


def findings(results: Sequence[KernelResult]) -> Iterator[str]:
    """Yields paragraphs: the first failure of a few areas, what all failures share, and remarks."""
    failed = [result for result in results if result.status != "pass"]
    firsts = [next(same) for _, same in itertools.groupby(failed, lambda result: result.area)]
    shown = firsts[:_MOST_EXPLAINED]
    shown += [result for result in failed if result.status != "fail" and result not in shown]
    yield from map(_explain, shown)
    if any(result.status != "fail" for result in failed):
        yield "The cases after that one were not run."
    elif failed and (shared := list(_shared(results, failed))):
        if failed[0].evidence.get("At"):  # It raised, perhaps to refuse what it is not made for.
            shared.append("If that is on purpose, state its limits with --ranks, --dtype or --op.")
        yield "\n".join(shared)
    if not failed and (notes := dict.fromkeys(r.note for r in results if r.note)):
        yield "\n".join(notes)


def _explain(result: KernelResult) -> str:
    rows = [
        (name, text[:_MOST_CHARACTERS] + " ..." * (len(text) > _MOST_CHARACTERS))
        for name, text in result.evidence.items()
    ]
    heading = printable(f"{result.status.upper()} {result.area}: {result.label}")
    return "\n".join([heading, *table(rows)])


def _shared(results: Sequence[KernelResult], failed: Sequence[KernelResult]) -> Iterator[str]:
    """Names the rank counts, dtypes or ops, among those tried, that the failures keep to."""
    areas = {result.area for result in failed}  # Others say nothing of what this fault needs.
    for facet in dict.fromkeys(facet for result in failed for facet in result.facets):
        tried = dict.fromkeys(r.facets.get(facet, "") for r in results if r.area in areas)
        broken = {result.facets.get(facet, "") for result in failed}
        bad, good = ([v for v in tried if v and (v in broken) is side] for side in (True, False))
        if good and "" not in broken:
            verb, values = ("fails only", bad) if len(bad) <= len(good) else ("never fails", good)
            yield f"It {verb} with {facet} = {', '.join(values)}."


def schedule_file(file: ScheduleFile) -> Text:
    text = Text(printable(f"{file.path}: {file.summary}\n"))
    for fault in file.faults:
        text.append(*(("ALLOWED", "yellow") if fault.allowed else ("FAIL", "bold red")))
        rows = [("Step", f"{where} {part}") for where, part in fault.steps]
        rows += [("Example", fault.example), ("Hint", fault.hint)]
        text.append("\n".join([f" {fault.cause}: {fault.text}", *table(rows), ""]))
    text.append(f"{file.verdict}.", "bold green" if file.is_right else "bold red")
    return text.append(" " + printable("\n".join(file.remarks)))
