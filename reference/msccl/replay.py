"""Runs the instructions on symbols, and looks for races.

Two steps race if they use one place, one of them writes it, and no chain of messages and
dependencies leads from one to the other. Vector clocks tell: a thread block's clock says how many
instructions of every other it has heard of. If nothing races, then every interleaving computes
what this one does.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from distcheck.reference.collectives import symbols
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.msccl.loading import Instruction, Lanes
from distcheck.reference.msccl.program import Fault, Place, Program, Step
from distcheck.reference.msccl.values import UNWRITTEN, Value


@dataclass(slots=True)
class Cell:
    value: Value = UNWRITTEN
    writer: Instruction | None = None
    readers: dict[int, tuple[Instruction, Step]] = field(default_factory=dict)
    """The last of each lane, since the last write."""
    was_read: bool = False


class Replay:
    def __init__(
        self, program: Program, lanes: Lanes, order: list[Instruction], *, in_place: bool
    ) -> None:
        self.program, self.in_place = program, in_place
        self.race: Fault | None = None
        self.early_reads: list[tuple[Step, Place, Cell]] = []
        """Those that found nothing."""
        self.changed_input: tuple[Step, Place] | None = None
        self.writes: list[tuple[Place, Value]] = []
        self._memory: list[dict[Place, Cell]] = [{} for _ in program.gpus]
        self._messages: dict[Instruction, list[Value]] = {}
        for rank in range(program.ranks):
            for offset in range(program.size(rank, "i")):
                self.cell(rank, Place("i", offset)).value = Value(
                    symbols.contribution(rank), offset
                )
        self._run(len(lanes), order)
        if self.race:
            self.race = replace(self.race, steps=(*self.race.steps, *self.unread()))

    def unread(self) -> list[tuple[Step, str]]:
        """A write that was in vain, if any. A wrong offset leaves the right chunk unread."""
        return [
            (cell.writer.step, f"writes {place}, which no step reads: is an offset wrong?")
            for memory in self._memory
            for place, cell in memory.items()
            if place.buffer == "s" and cell.writer and not cell.was_read
        ][:1]

    def cell(self, rank: int, place: Place) -> Cell:
        memory = self._memory[rank]
        address = self.program.address(rank, place, in_place=self.in_place)
        return memory.get(address) or memory.setdefault(address, Cell())

    def _run(self, lanes: int, order: list[Instruction]) -> None:
        clocks = np.zeros((lanes, lanes), np.uint16)
        listeners = Counter(other for each in order for other in [*each.awaited, each.sender])
        told: dict[Instruction, Array] = {}
        for instruction in order:
            self._clock = clock = clocks[instruction.lane]
            for other in filter(None, [*instruction.awaited, instruction.sender]):
                listeners[other] -= 1
                np.maximum(clock, told[other] if listeners[other] else told.pop(other), out=clock)
            clock[instruction.lane] = instruction.index + 1
            self._execute(instruction)
            if listeners[instruction]:
                told[instruction] = clock.copy()

    def _execute(self, instruction: Instruction) -> None:
        last = instruction.step
        chunks = range(last.count)
        values = self._messages.pop(instruction, [])
        if last.type == "re":
            values = [self._read(instruction, last, last.target.plus(i)) for i in chunks]
        for step in instruction.steps if last.kind.reads else ():
            self._require_no_overlap(step, last.count)
            own = [self._read(instruction, step, step.source.plus(i)) for i in chunks]
            values = [a.reduced(b, step) for a, b in zip(values, own, strict=False)] or own
        values = [value.moved(last) for value in values]
        for i in chunks if last.kind.writes else ():
            self._write(instruction, last.target.plus(i), values[i])
        if instruction.receiver:
            self._messages[instruction.receiver] = values

    def _shift(self, step: Step) -> float:
        """How many chunks its source and its destination are apart."""
        source, target = (
            self.program.address(step.block.rank, place, in_place=self.in_place)
            for place in (step.source, step.target)
        )
        return abs(source.offset - target.offset) if source.buffer == target.buffer else math.inf

    def _require_no_overlap(self, step: Step, count: int) -> None:
        """The threads of one block share out a step's chunks, in no order."""
        if count > 1 and step.kind.writes and not self.race and 0 < self._shift(step) < count:
            part = f"reads from {step.source} on, and writes from {step.target} on"
            self.race = Fault("race", "A step overwrites what it is reading.", ((step, part),))

    def _read(self, instruction: Instruction, step: Step, place: Place) -> Value:
        cell = self.cell(step.block.rank, place)
        if cell.writer:
            self._require_order(cell.writer, cell.writer.step, "writes", step, "reads", place)
        cell.readers[instruction.lane] = instruction, step
        cell.was_read = True
        if cell.value is UNWRITTEN:
            self.early_reads.append((step, place, cell))
        return cell.value

    def _write(self, instruction: Instruction, place: Place, value: Value) -> None:
        step = instruction.step
        cell = self.cell(step.block.rank, place)
        if step.type == "cpy" and self._shift(step) == 0:
            return  # In place, that is what a copy from the input to the output comes to.
        if cell.writer:
            self._require_order(cell.writer, cell.writer.step, "writes", step, "writes", place)
        for reader, its_step in cell.readers.values():
            self._require_order(reader, its_step, "reads", step, "writes", place)
        if place.buffer == "i" and not self.in_place and not self.changed_input:
            self.changed_input = step, place
        self.writes.append((place, value))
        cell.value, cell.writer, cell.readers = value, instruction, {}

    def _require_order(
        self, earlier: Instruction, its_step: Step, did: str, step: Step, does: str, place: Place
    ) -> None:
        if not self.race and self._clock[earlier.lane] <= earlier.index:
            self.race = Fault(
                "race",
                f"Two steps race for {place} of rank {step.block.rank}: no dependency makes one "
                "wait for the other.",
                ((its_step, f"{did} it"), (step, f"{does} it")),
            )
