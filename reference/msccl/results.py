"""Holds what a replay has left in the outputs against the collective's goal."""

from __future__ import annotations

from collections.abc import Iterator

from distcheck.reference.collectives import symbols
from distcheck.reference.collectives.goals import goal_of
from distcheck.reference.msccl import orders
from distcheck.reference.msccl.program import Fault, Place, Step
from distcheck.reference.msccl.replay import Replay
from distcheck.reference.msccl.values import NO_CHUNK, Value, history

_MOST_HOPS = 4


def faults(replay: Replay) -> Iterator[Fault]:
    """Behind a race, only those that point to a further cause."""
    for step, place, cell in replay.early_reads:
        if not (replay.race and cell.writer):
            when = "before any step writes it" if cell.writer else "which no step writes"
            yield Fault(
                "unwritten",
                f"A step reads {place}, {when}.",
                ((step, "reads it"), *replay.unread()),
            )
            return
    if replay.changed_input:
        step, place = replay.changed_input
        text = "Out of place, the input must stay as it is."
        yield Fault("result", text, ((step, f"writes {place}"),))
    first: dict[tuple[int, int], tuple[int, Value]] = {}
    other_order = None
    for rank, place, due, offset in _goals(replay):
        cell = replay.cell(rank, place)
        value = cell.value
        if (value.symbol.present, value.symbol.doubled, value.offset) != (due, 0, offset):
            is_misplaced = value.offset != offset and value.is_defined
            may_vary = bool(replay.race and cell.writer)
            if is_misplaced or not may_vary:
                fault = _explain(rank, place, value, due, offset)
                tail = " That is so in at least one interleaving." if may_vary else ""
                steps = (*fault.steps, *_went_astray(replay, rank, place, value, due, offset))
                yield Fault("result", fault.text + tail, steps)
                return
        elif not (replay.race or other_order):
            earlier = first.setdefault((due, offset), (rank, value))
            if earlier[1].symbol.tree != value.symbol.tree:
                other_order = orders.explain(place, earlier, (rank, value))
    if other_order:
        yield other_order


def _goals(replay: Replay) -> Iterator[tuple[int, Place, int, int]]:
    """For each piece of each output: whose contributions are due, and from where in their inputs.

    What the goal calls one chunk is a row of them here.
    """
    program = replay.program
    n = program.ranks
    parts = {"all_reduce": 1, "all_to_all": n * n}.get(program.collective, n)
    goal = goal_of(program.collective, n, parts, root=0, pairs=())
    position = {chunk: i for rank in range(n) for i, chunk in enumerate(goal.start(rank))}
    for rank in range(n):
        end = list(goal.end(rank).items())
        for offset in replay.pieces.within(rank, Place("o", 0), program.size(rank, "o")):
            row, column = divmod(offset, program.share)
            chunk, due = end[row]
            yield rank, Place("o", offset), due, position[chunk] * program.share + column


def _explain(rank: int, place: Place, value: Value, due: int, offset: int) -> Fault:
    where = f"Rank {rank} ends with the wrong {place}"
    if not value.step:
        return Fault("result", f"{where}: no step writes it.")
    # The reduction at which it went wrong is one whose operands were still whole.
    spoilt = value
    while worse := next(filter(_is_spoilt, spoilt.operands), None):
        spoilt = worse
    if _is_spoilt(spoilt) and spoilt.step:
        a, b = sorted(spoilt.operands, key=lambda operand: operand.offset == offset)
        if a.offset != b.offset:
            what = f"different chunks are reduced, input[{a.offset}] and input[{b.offset}]"
        else:
            what = symbols.discrepancy(spoilt.symbol, spoilt.symbol.present)
        steps = [(spoilt.step, "reduces them"), *_hops(a, "one of them"), *_hops(b, "the other")]
        return Fault("result", f"{where}: {what}.", tuple(steps))
    if value.offset != offset:
        what = f"it is made of input[{value.offset}], and input[{offset}] is due"
    else:
        what = symbols.discrepancy(value.symbol, due)
    return Fault("result", f"{where}: {what}.", tuple(_hops(value, "it")))


def _went_astray(
    replay: Replay, rank: int, place: Place, held: Value, due: int, offset: int
) -> list[tuple[Step, str]]:
    """The write, to another place, that had most of what is missing here."""
    missing = due & ~held.symbol.present if held.offset == offset else due
    used = set(history(held))
    strays = [
        (value.step.block.rank == rank, (value.symbol.present & missing).bit_count(), number)
        for number, (there, value) in enumerate(replay.writes)
        if value.step
        and value.offset in (offset, NO_CHUNK)
        and value.symbol.present & missing
        and (there.offset != place.offset or there.buffer == "s")
        and value not in used
    ]
    if not strays:
        return []
    there, value = replay.writes[max(strays)[2]]
    assert value.step
    return [(value.step, f"may have what is missing, and writes it to {there}")]


def _is_spoilt(value: Value) -> bool:
    return value.offset == NO_CHUNK or bool(value.symbol.doubled)


def _hops(value: Value, name: str) -> list[tuple[Step, str]]:
    """The last steps that have dealt with it, and the first."""
    steps = [hop.step for hop in value.journey() if hop.step]
    shown = steps[: _MOST_HOPS - 1] + steps[_MOST_HOPS - 1 :][-1:]
    return [(step, f"{_action(step)} {name}{_places(step)}") for step in shown]


def _action(step: Step) -> str:
    if step.type.startswith(("rr", "re")):
        return "makes"
    return "receives" if step.kind.receives else "sends" if step.kind.sends else "copies"


def _places(step: Step) -> str:
    source = f", from {step.source}" if step.kind.reads else ""
    return f"{source}, into {step.target}" if step.kind.writes else source
