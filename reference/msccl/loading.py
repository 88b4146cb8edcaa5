"""What the runtime makes of a program's steps: instructions, and the links between them.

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

from distcheck.reference.msccl.program import BUFFERS, Block, Fault, Place, Program, Step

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
    def sends(self) -> bool:
        return self.step.kind.sends and self.step.count > 0

    @property
    def receives(self) -> bool:
        return self.step.kind.receives and self.step.count > 0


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
        waiting += [step] * bool(step.waits_for)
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
            count += max(len(instruction.waiting), 1) + len(instruction.steps) - 1
            signals[number] += [(count, instruction)] * instruction.step.signals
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
                "The runtime refuses the file: the step behind a nop must have a dependency too.",
                ((instruction.waiting[-1], "waits"), (instruction.steps[0], "has no dependency")),
            )


def _out_of_bounds(program: Program) -> Iterator[Fault]:
    for block in program.blocks:
        declared = program.gpus[block.rank].sizes
        real = {buffer: program.size(block.rank, buffer) for buffer in BUFFERS}
        for step in (step for step in block.steps if step.count):
            for place in [step.source] * step.kind.reads + [step.target] * step.kind.writes:
                name, size = BUFFERS[place.buffer], real[place.buffer]
                if not 0 <= place.offset <= size - step.count:
                    text = f"The {name} buffer has {size} chunks, and a step goes outside it."
                elif place.offset >= declared[place.buffer] and step.type != "rrc":
                    text = f"The runtime refuses the file: {place.buffer}_chunks is too small."
                else:
                    continue
                yield Fault("bounds", text, ((step, f"uses {span(place, step.count)}"),))


def span(place: Place, count: int) -> str:
    return str(place) if count == 1 else f"{place} to {place.plus(count - 1)}"


def _link_messages(program: Program, lanes: Lanes) -> Iterator[Fault]:
    """A connection is a sender, a receiver and a channel. Its messages stay in their order."""
    ends: dict[tuple[int, int, int], tuple[list[Instruction], list[Instruction]]]
    ends = defaultdict(lambda: ([], []))
    for block, lane in zip(program.blocks, lanes, strict=True):
        if sending := [instruction for instruction in lane if instruction.sends]:
            ends[block.rank, block.send, block.channel][0].extend(sending)
        if receiving := [instruction for instruction in lane if instruction.receives]:
            ends[block.recv, block.rank, block.channel][1].extend(receiving)
    faults = [_connect(program, *connection, *both) for connection, both in ends.items()]
    # A thread block that is on the wrong connection also leaves the right one without an end.
    found = sorted(filter(None, faults), key=lambda fault: -len(fault.steps))
    if found:
        others = [step for fault in found[1:3] for step in fault.steps[:1]]
        yield Fault("channel", found[0].text, (*found[0].steps, *others))


def _connect(
    program: Program,
    source: int,
    target: int,
    channel: int,
    sends: list[Instruction],
    receives: list[Instruction],
) -> Fault | None:
    def fault(text: str, *instructions: Instruction) -> Fault:
        parts = (
            (
                i.step,
                f"sends {_chunks(i)} to rank {target} on channel {channel}"
                if i in sends
                else f"receives {_chunks(i)} from rank {source} on channel {channel}",
            )
            for i in instructions
        )
        return Fault("channel", text, tuple(parts))

    connection = f"channel {channel} from rank {source} to rank {target}"
    if source == target or not all(0 <= rank < program.ranks for rank in (source, target)):
        return fault("The peer of a thread block must be another rank.", (sends or receives)[0])
    if not 0 <= channel < program.channels:
        text = f"Channel {channel} is never connected, as nchannels is {program.channels}."
        return fault(text, (sends or receives)[0])
    for end in sends, receives:
        if end and end[0].lane != end[-1].lane:
            return fault(f"Two thread blocks share one end of {connection}.", end[0], end[-1])
    for send, receive in zip_longest(sends, receives):
        if not (send and receive):
            text = f"On {connection}, {len(sends)} steps send and {len(receives)} receive."
            return fault(text, send or receive)
        if send.step.count != receive.step.count:
            return fault(
                f"A message on {connection} is not of the size that is expected.", send, receive
            )
        send.receiver, receive.sender = receive, send
    return None


def _chunks(instruction: Instruction) -> str:
    count = instruction.step.count
    return f"{count} chunk{'s' * (count != 1)}"
