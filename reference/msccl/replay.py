"""Runs one interleaving on symbols, and notes which steps use the same chunks."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from distcheck.reference.collectives import symbols
from distcheck.reference.msccl.loading import Instruction
from distcheck.reference.msccl.pieces import Pieces
from distcheck.reference.msccl.program import Fault, Place, Program, Step
from distcheck.reference.msccl.races import Access, Conflict, first_race
from distcheck.reference.msccl.values import UNWRITTEN, Value


@dataclass(slots=True)
class Cell:
    """The first chunk of a piece."""

    value: Value = UNWRITTEN
    writer: Access | None = None
    readers: dict[int, Access] = field(default_factory=dict)
    """The last of each lane, since the last write."""
    was_read: bool = False


class Replay:
    def __init__(self, program: Program, order: list[Instruction], *, in_place: bool) -> None:
        self.program, self.in_place = program, in_place
        self.race: Fault | None = None
        self.early_reads: list[tuple[Step, Place, Cell]] = []
        """Those that found nothing."""
        self.changed_input: tuple[Step, Place] | None = None
        self.writes: list[tuple[Place, Value]] = []
        self._memory: list[dict[Place, Cell]] = [{} for _ in program.gpus]
        self._messages: dict[Instruction, list[Value]] = {}
        self._conflicts: list[Conflict] = []
        self.pieces = Pieces(program, order, in_place=in_place)
        for rank in range(program.ranks):
            own = symbols.contribution(rank)
            for offset in self.pieces.within(rank, Place("i", 0), program.size(rank, "i")):
                self.cell(rank, Place("i", offset)).value = Value(own, offset)
        for instruction in order:
            self._execute(instruction)
        self.race = self.race or first_race(order, self._conflicts)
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

    def _execute(self, instruction: Instruction) -> None:
        last = instruction.step
        pieces = self.pieces.within(last.block.rank, last.places[0], last.count)
        values = self._messages.pop(instruction, [])
        if last.type == "re":
            values = self._read(instruction, last, last.target, pieces)
        if last.kind.reads:
            for step in instruction.steps:
                self._require_no_overlap(step, last.count)
                own = self._read(instruction, step, step.source, pieces)
                values = [a.reduced(b, step) for a, b in zip(values, own, strict=False)] or own
        values = [value.moved(last) for value in values]
        # In place, a copy from the input to the output comes to nothing.
        if last.kind.writes and not (last.type == "cpy" and self._shift(last) == 0):
            access = Access(instruction, last, "writes")
            for piece, value in zip(pieces, values, strict=True):
                self._write(access, last.target.plus(piece), value)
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

    def _read(
        self, instruction: Instruction, step: Step, start: Place, pieces: list[int]
    ) -> list[Value]:
        access, values = Access(instruction, step, "reads"), []
        for place in map(start.plus, pieces):
            cell = self.cell(step.block.rank, place)
            self._note_conflict(cell.writer, access, place)
            cell.readers[instruction.lane] = access
            cell.was_read = True
            if cell.value is UNWRITTEN:
                self.early_reads.append((step, place, cell))
            values.append(cell.value)
        return values

    def _write(self, access: Access, place: Place, value: Value) -> None:
        cell = self.cell(access.step.block.rank, place)
        for earlier in cell.writer, *cell.readers.values():
            self._note_conflict(earlier, access, place)
        if place.buffer == "i" and not self.in_place and not self.changed_input:
            self.changed_input = access.step, place
        self.writes.append((place, value))
        cell.value, cell.writer = value, access
        cell.readers.clear()

    def _note_conflict(self, earlier: Access | None, later: Access, place: Place) -> None:
        if earlier and earlier.instruction.lane != later.instruction.lane:
            self._conflicts.append(Conflict(earlier, later, place))
