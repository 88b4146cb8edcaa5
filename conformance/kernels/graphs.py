"""Chooses the steps of an MSCCL file that are worth drawing, and their columns."""

from __future__ import annotations

import itertools

from distcheck.reference.msccl.loading import Instruction
from distcheck.reference.msccl.program import Place
from distcheck.reference.msccl.proving import Verdict
from distcheck.reports.kernels.graph import Box, Graph

_MOST_IN_FULL, _MOST_BOXES = 120, 600
_NEIGHBOURS = 2


def draw(verdict: Verdict) -> Graph:
    everything = list(dict.fromkeys(itertools.chain(verdict.order, *verdict.lanes)))
    blamed = {step for fault in verdict.faults.values() for step, _ in fault.steps}
    marked = {each for each in everything if not blamed.isdisjoint([*each.steps, *each.waiting])}
    if marked:
        chosen, caption = (
            _around(marked, verdict),
            "The steps at fault are outlined, among those next to them.",
        )
    elif len(everything) <= _MOST_IN_FULL:
        chosen, caption = set(everything), "These are all its steps."
    else:
        chosen = {each for each in everything if not verdict.first_chunk.isdisjoint(each.steps)}
        caption = "These steps bring about the first chunk of each rank's output."
    if len(chosen) > _MOST_BOXES:
        caption += f" Only the first {_MOST_BOXES} of {len(chosen):,} are drawn."
    shown = sorted(filter(chosen.__contains__, everything), key=marked.__contains__, reverse=True)
    kept = set(shown[:_MOST_BOXES])
    return _laid_out([each for each in everything if each in kept], marked, caption)


def _around(marked: set[Instruction], verdict: Verdict) -> set[Instruction]:
    near = {
        other
        for each in marked
        for other in verdict.lanes[each.lane][
            max(each.index - _NEIGHBOURS, 0) : each.index + _NEIGHBOURS + 1
        ]
    }
    linked = (other for each in marked for other in [*each.awaited, each.sender, each.receiver])
    return near | set(filter(None, linked))


def _laid_out(shown: list[Instruction], marked: set[Instruction], caption: str) -> Graph:
    """Each stands to the right of what it waits for, unless they wait for each other."""
    blocks = dict(sorted({each.lane: each.step.block for each in shown}.items()))
    rows, ends = {lane: row for row, lane in enumerate(blocks)}, dict.fromkeys(blocks, 0)
    boxes: dict[Instruction | None, Box] = {}
    for each in shown:
        before = [boxes[other] for other in [*each.awaited, each.sender] if other in boxes]
        column = max([ends[each.lane], *(box.column + 1 for box in before)])
        boxes[each] = Box(rows[each.lane], column, _heading(each), _detail(each), each in marked)
        ends[each.lane] = column + 1
    links = [
        (boxes[other], boxes[each], "message" if other is each.sender else "dependency")
        for each in shown
        for other in [*each.awaited, each.sender]
        if other in boxes
    ]
    return Graph(caption, [(b.rank, b.id) for b in blocks.values()], list(boxes.values()), links)


def _heading(instruction: Instruction) -> str:
    first, last = instruction.steps[0], instruction.step
    numbers = f"step {last.number}" if first is last else f"steps {first.number}-{last.number}"
    return f"{numbers}: {last.type}"


def _detail(instruction: Instruction) -> str:
    step = instruction.step
    block, kind = step.block, step.kind

    def short(place: Place) -> str:
        return f"{place.buffer}{place.offset}" + f"-{place.offset + step.count - 1}" * (
            step.count > 1
        )

    sources = [f"r{block.recv}"] * kind.receives + [short(instruction.steps[0].source)] * kind.reads
    sources += ["…"] * (len(instruction.steps) > 1)
    targets = [short(step.target)] * kind.writes + [f"r{block.send}"] * kind.sends
    return f"{'+'.join(sources)} {'+→' if step.type == 're' else '→'} {', '.join(targets)}"
