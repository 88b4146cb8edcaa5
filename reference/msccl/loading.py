"""What an executor makes of a program's steps: instructions, and the links between them.

It does not run the steps as they are written. A `nop` only lends its dependency to the next
instruction, and reductions in a row into one place become one. It ignores the steps' numbers and
counts for itself, and a dependency is met by the first signal that has that count or a higher one.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from distcheck.reference.msccl.program import BUFFERS, Block, Fault, Program, Step

_LAST_FUSED = 16
"""A row of reductions ends with the one that is this many in its thread block."""


@dataclass(eq=False, slots=True)
class Instruction:
    steps: list[Step]
    """One, or a row of reductions. The last one's count and signal hold for all."""
    waiting: list[Step]
    """Those whose dependencies it waits for."""
    lane: int
    """The place of its thread block among those of all ranks."""
    index: int
    awaited: list[Instruction | None] = field(default_factory=list)
    """For each of `waiting`, the one whose signal ends the wait, if there is one."""
    sender: Instruction | None = None
    receiver: Instruction | None = None

    @property
    def step(self) -> Step:
        return self.steps[-1]

    @property
    def causes(self) -> list[Instruction]:
        """Those of which a signal or a message must have come before it can run."""
        return [other for other in (*self.awaited, self.sender) if other]


Lanes = list[list[Instruction]]


def load(program: Program) -> tuple[Lanes, list[Fault]]:
    """Returns the instructions of each thread block, and the faults that show without running."""
    lanes: Lanes = []
    for gpu in program.gpus:
        own = [_instructions(block, len(lanes) + block.id) for block in gpu.blocks]
        _link_dependencies(own)
        lanes += own
    return lanes, [
        *_out_of_bounds(program),
        *_link_messages(program, lanes),
        *_open_chains(lanes),
    ]


def _instructions(block: Block, lane: int) -> list[Instruction]:
    found: list[Instruction] = []
    waiting: list[Step] = []
    reductions, row = 0, None
    for step in block.steps:
        if step.waits_for:
            waiting.append(step)
        if step.type == "nop":
            continue
        this_row = (step.target, step.source.buffer) if step.type == "re" else None
        if row and row == this_row and not step.waits_for:
            found[-1].steps.append(step)
        else:
            found.append(Instruction([step], waiting, lane, len(found)))
            waiting = []
        reductions += step.type == "re"
        row = None if step.signals or reductions == _LAST_FUSED else this_row
    return found


def _link_dependencies(lanes: Lanes) -> None:
    """Is given the thread blocks of one rank."""
    signals: dict[int, list[tuple[int, Instruction]]] = defaultdict(list)
    for number, lane in enumerate(lanes):
        count = -1
        for instruction in lane:
            count += max(len(instruction.waiting), 1)
            if instruction.step.count:  # A row of reductions of no chunks is counted as one step.
                count += len(instruction.steps) - 1
            if instruction.step.signals:
                signals[number].append((count, instruction))
    for instruction in (instruction for lane in lanes for instruction in lane):
        for number, count in (step.waits_for for step in instruction.waiting if step.waits_for):
            given = signals[number]
            first = bisect.bisect_left(given, count, key=lambda signal: signal[0])
            instruction.awaited.append(given[first][1] if first < len(given) else None)


def _open_chains(lanes: Lanes) -> Iterator[Fault]:
    for instruction in (instruction for lane in lanes for instruction in lane):
        if instruction.waiting and not instruction.steps[0].waits_for:
            yield Fault(
                "dependency",
                "The executors refuse a step without a dependency behind a nop that has one.",
                ((instruction.waiting[-1], "waits"), (instruction.steps[0], "has no dependency")),
            )


def _out_of_bounds(program: Program) -> Iterator[Fault]:
    for block in program.blocks:
        declared = program.gpus[block.rank].sizes
        real = {buffer: program.size(block.rank, buffer) for buffer in BUFFERS}
        for step in block.steps:
            for place in step.places:
                name, size = BUFFERS[place.buffer], real[place.buffer]
                if step.count and not 0 <= place.offset <= size - step.count:
                    text = f"The {name} buffer has {size} chunks, and a step goes outside it."
                elif not -1 <= place.offset < declared[place.buffer] and step.type != "rrc":
                    text = f"The executors refuse an offset outside {place.buffer}_chunks."
                else:
                    continue
                last = f" to {place.plus(step.count - 1)}" if step.count > 1 else ""
                yield Fault("bounds", text, ((step, f"uses {place}{last}"),))


class _Connection(NamedTuple):
    """Its messages stay in their order."""

    source: int
    target: int
    channel: int

    def __str__(self) -> str:
        return f"channel {self.channel} from rank {self.source} to rank {self.target}"


@dataclass
class _End:
    """The executors connect every peer that a thread block names, even if no step uses it."""

    blocks: list[Block] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)


def _link_messages(program: Program, lanes: Lanes) -> Iterator[Fault]:
    ends: dict[_Connection, tuple[_End, _End]] = defaultdict(lambda: (_End(), _End()))
    for block, lane in zip(program.blocks, lanes, strict=True):
        if block.channel < 0:
            yield Fault("channel", f"The executors refuse the negative channel of {block}.")
        sends = [instruction for instruction in lane if instruction.step.kind.sends]
        receives = [instruction for instruction in lane if instruction.step.kind.receives]
        if sends or block.send >= 0:
            end = ends[_Connection(block.rank, block.send, block.channel)][0]
            end.blocks.append(block)
            end.instructions += sends
        if receives or block.recv >= 0:
            end = ends[_Connection(block.recv, block.rank, block.channel)][1]
            end.blocks.append(block)
            end.instructions += receives
    faults = [_connect(program, connection, *both) for connection, both in ends.items()]
    # A thread block that is on the wrong connection also leaves the right one without an end.
    found = sorted(filter(None, faults), key=lambda fault: -len(fault.steps))
    if found:
        others = [step for fault in found[1:3] for step in fault.steps[:1]]
        yield Fault("channel", found[0].text, (*found[0].steps, *others))


def _connect(program: Program, connection: _Connection, start: _End, end: _End) -> Fault | None:
    def fault(text: str, *instructions: Instruction) -> Fault:
        parts = []
        for instruction in instructions:
            verb = "sends" if instruction in start.instructions else "receives"
            count = instruction.step.count
            chunks = "1 chunk" if count == 1 else f"{count} chunks"
            parts.append((instruction.step, f"{verb} {chunks} on {connection}"))
        return Fault("channel", text, tuple(parts))

    source, target, channel = connection
    block, first = (start.blocks or end.blocks)[0], (start.instructions or end.instructions)[:1]
    if source == target or not all(0 <= rank < program.ranks for rank in (source, target)):
        return fault(f"The peer of {block} must be another rank.", *first)
    if channel >= program.channels:
        text = f"The channel of {block} is never connected, as nchannels is {program.channels}."
        return fault(text, *first)
    for side in start, end:
        if len(side.blocks) > 1:
            text = f"Two thread blocks share one end of {connection}: {side.blocks[0]} and "
            steps = dict.fromkeys(side.instructions[:1] + side.instructions[-1:])
            return fault(f"{text}{side.blocks[1]}.", *steps)
    sends, receives = ([i for i in side.instructions if i.step.count] for side in (start, end))
    for send, receive in zip_longest(sends, receives):
        if not (send and receive):
            text = f"On {connection}, {len(sends)} steps send and {len(receives)} receive."
            return fault(text, send or receive)
        if send.step.count != receive.step.count:
            return fault("A message is not of the size that is expected.", send, receive)
        send.receiver, receive.sender = receive, send
    if not (start.blocks and end.blocks):
        return fault(
            f"Only {block} names {connection}, so the executors can wait for ever to connect its "
            "other end. Give -1 for a peer that is not used."
        )
    return None
