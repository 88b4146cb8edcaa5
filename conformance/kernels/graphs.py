"""Chooses the steps of an MSCCL file that are worth drawing, and their columns."""

from __future__ import annotations

import itertools

from distcheck.reference.collectives.symbols import members, some
from distcheck.reference.msccl.loading import Instruction
from distcheck.reference.msccl.program import Place
from distcheck.reference.msccl.proving import Verdict
from distcheck.reports.kernels.graph import Box, Graph

_MOST_IN_FULL, _MOST_BOXES = 120, 600
_NEIGHBOURS, _MOST_SUMMANDS = 1, 17


def draw(verdict: Verdict) -> Graph:
    everything = list(dict.fromkeys(itertools.chain(verdict.order, *verdict.lanes)))
    blamed = {step for fault in verdict.faults.values() for step, _ in fault.steps}
    marked = {each for each in everything if not blamed.isdisjoint([*each.steps, *each.waiting])}
    if marked:
        chosen = _around(marked, verdict)
        caption = "The steps at fault are outlined, among those next to them."
    elif len(everything) <= _MOST_IN_FULL:
        chosen, caption = set(everything), "These are all its steps."
    else:
        chosen = {each for each in everything if not verdict.first_chunk.isdisjoint(each.steps)}
        caption = "These steps bring about the first chunk of each rank's output."
    if len(chosen) > _MOST_BOXES:
        caption += f" Only the first {_MOST_BOXES} of {len(chosen):,} are drawn."
    shown = sorted(filter(chosen.__contains__, everything), key=marked.__contains__, reverse=True)
    kept = set(shown[:_MOST_BOXES])
    return _laid_out([each for each in everything if each in kept], marked, caption, verdict)


def _around(marked: set[Instruction], verdict: Verdict) -> set[Instruction]:
    near = {
        other
        for each in marked
        for other in verdict.lanes[each.lane][
            max(each.index - _NEIGHBOURS, 0) : each.index + _NEIGHBOURS + 1
        ]
    }
    linked = (other for each in marked for other in [*each.causes, each.receiver])
    return near | set(filter(None, linked))


def _laid_out(
    shown: list[Instruction], marked: set[Instruction], caption: str, verdict: Verdict
) -> Graph:
    """Steps at fault are stacked. Otherwise each stands to the right of what it waits for."""
    boxes: dict[Instruction, Box] = {}
    if marked:
        shown = sorted(shown, key=lambda each: (each.lane, each.index))
        blocks = [each.step.block for each in shown]
        for row, each in enumerate(shown):
            details = [_detail(each), _order_of_ranks(each, verdict)]
            boxes[each] = Box(row, 0, _heading(each), details, each in marked)
    else:
        blocks = sorted({each.step.block for each in shown}, key=lambda b: (b.rank, b.id))
        rows, ends = {block: row for row, block in enumerate(blocks)}, dict.fromkeys(blocks, 0)
        for each in shown:
            block = each.step.block
            before = [boxes[other].column + 1 for other in each.causes if other in boxes]
            column = max([ends[block], *before])
            boxes[each] = Box(rows[block], column, _heading(each), [_detail(each)], marked=False)
            ends[block] = column + 1
    links = [
        (boxes[other], boxes[each], "message" if other is each.sender else "dependency")
        for each in shown
        for other in each.causes
        if other in boxes
    ]
    labels = [(block.rank, block.id) for block in blocks]
    return Graph(caption, labels, list(boxes.values()), links, is_stacked=bool(marked))


def _heading(instruction: Instruction) -> str:
    first, last = instruction.steps[0], instruction.step
    numbers = f"step {last.number}" if first is last else f"steps {first.number}-{last.number}"
    return f"{numbers}: {last.type}"


def _order_of_ranks(instruction: Instruction, verdict: Verdict) -> str:
    """Whose contributions it adds up, if it has a part in a fault of order."""
    fault = verdict.faults.get("order")
    if not fault or instruction.step not in fault.summands:
        return ""
    first = fault.summands[instruction.steps[0]][0]
    terms = []
    for ranks in [first, *(fault.summands[step][1] for step in instruction.steps)]:
        names = some([str(rank) for rank in members(ranks)])
        terms.append(f"({names})" if ranks.bit_count() > 1 else names)
    return f"ranks {' + '.join(terms)}"


def _detail(instruction: Instruction) -> str:
    """What it adds up, in that order, and where the result goes."""
    step = instruction.step

    def short(place: Place) -> str:
        last = f"-{place.offset + step.count - 1}" if step.count > 1 else ""
        return f"{place.buffer}{place.offset}{last}"

    sources, targets = [], []
    if step.type == "re":
        sources.append(short(step.target))
    if step.kind.receives:
        sources.append(f"r{step.block.recv}")
    if step.kind.reads:
        sources += [short(each.source) for each in instruction.steps]
    if len(sources) > _MOST_SUMMANDS:
        sources[_MOST_SUMMANDS:] = ["…"]
    if step.kind.writes:
        targets.append(short(step.target))
    if step.kind.sends:
        targets.append(f"r{step.block.send}")
    return f"{' + '.join(sources)} → {', '.join(targets)}"
