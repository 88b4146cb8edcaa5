"""Cuts the buffers into pieces: runs of chunks that all steps treat alike.

What is true of the first chunk of a piece is true of the others, so a proof follows only that one.
A step of a thousand chunks then costs no more than a step of one.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import dataclass, field

from distcheck.reference.msccl.loading import Instruction
from distcheck.reference.msccl.program import Place, Program

_PAGE = 32
"""Transfers are looked up by the pages of this many chunks that they touch."""


@dataclass(slots=True)
class _Transfer:
    """The places that a step uses, with those of all steps that its message passes through."""

    count: int
    starts: list[tuple[int, Place]] = field(default_factory=list)
    """Each is a rank and an address."""
    cuts: set[int] = field(default_factory=set)
    """How far behind the starts it is already cut."""


class Pieces:
    def __init__(self, program: Program, order: list[Instruction], *, in_place: bool) -> None:
        self._program, self._in_place = program, in_place
        self._cuts: dict[tuple[int, str], set[int]] = defaultdict(set)
        self._pages: dict[tuple[int, str, int], list[tuple[int, _Transfer]]] = defaultdict(list)
        for rank in range(program.ranks):
            for buffer in "io":
                start = program.address(rank, Place(buffer, 0), in_place=in_place)
                end = start.offset + program.size(rank, buffer)
                self._cuts[rank, start.buffer].update(range(start.offset, end + 1, program.share))
        self._cut_at_the_ends_of_steps(order)
        self._pass_cuts_on()
        self._sorted = {buffer: sorted(cuts) for buffer, cuts in self._cuts.items()}

    def within(self, rank: int, place: Place, count: int) -> list[int]:
        """Where the pieces of `count` chunks start, counted from `place`."""
        if count <= 1:
            return list(range(count))
        buffer, start = self._program.address(rank, place, in_place=self._in_place)
        cuts = self._sorted[rank, buffer]
        inside = cuts[bisect.bisect_left(cuts, start) : bisect.bisect_left(cuts, start + count)]
        return [cut - start for cut in inside]

    def _cut_at_the_ends_of_steps(self, order: list[Instruction]) -> None:
        arriving: dict[Instruction, _Transfer] = {}
        for instruction in order:
            rank, count = instruction.step.block.rank, instruction.step.count
            transfer = arriving.pop(instruction, None) or _Transfer(count)
            if instruction.receiver:
                arriving[instruction.receiver] = transfer
            for place in (place for step in instruction.steps for place in step.places):
                address = self._program.address(rank, place, in_place=self._in_place)
                buffer, start = address
                self._cuts[rank, buffer].update((start, start + count))
                if count > 1:
                    transfer.starts.append((rank, address))
                    for page in range(start // _PAGE, (start + count) // _PAGE + 1):
                        self._pages[rank, buffer, page].append((start, transfer))

    def _pass_cuts_on(self) -> None:
        """A cut through one place of a transfer goes through all its places."""
        pending = [(*buffer, cut) for buffer, cuts in self._cuts.items() for cut in cuts]
        while pending:
            rank, buffer, cut = pending.pop()
            for start, transfer in self._pages.get((rank, buffer, cut // _PAGE), ()):
                distance = cut - start
                if not 0 < distance < transfer.count or distance in transfer.cuts:
                    continue
                transfer.cuts.add(distance)
                for other_rank, address in transfer.starts:
                    cuts = self._cuts[other_rank, address.buffer]
                    if (other_cut := address.offset + distance) not in cuts:
                        cuts.add(other_cut)
                        pending.append((other_rank, address.buffer, other_cut))
