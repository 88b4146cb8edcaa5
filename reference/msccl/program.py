"""An MSCCL file as plain data, and what can be wrong with it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

COLLECTIVES = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
}
BUFFERS = {"i": "input", "o": "output", "s": "scratch"}


class Kind(NamedTuple):
    """What a type of step does. If it has several values, it reduces them."""

    receives: bool = False
    reads: bool = False
    """Its source. `re` also reads its destination."""
    writes: bool = False
    sends: bool = False


KINDS = {
    "s": Kind(reads=True, sends=True),
    "r": Kind(receives=True, writes=True),
    "rcs": Kind(receives=True, writes=True, sends=True),
    "rrs": Kind(receives=True, reads=True, sends=True),
    "rrc": Kind(receives=True, reads=True, writes=True),
    "rrcs": Kind(receives=True, reads=True, writes=True, sends=True),
    "cpy": Kind(reads=True, writes=True),
    "re": Kind(reads=True, writes=True),
    "nop": Kind(),
}


class Place(NamedTuple):
    buffer: str
    """A key of BUFFERS."""
    offset: int

    def __str__(self) -> str:
        return f"{BUFFERS[self.buffer]}[{self.offset}]"

    def plus(self, chunks: int) -> Place:
        return Place(self.buffer, self.offset + chunks)


@dataclass(eq=False)
class Block:
    """A thread block. It has at most one peer to send to and one to receive from; -1 is none."""

    rank: int
    id: int
    send: int
    recv: int
    channel: int
    line: int = 0
    steps: list[Step] = field(default_factory=list, repr=False)


@dataclass(eq=False, slots=True)
class Step:
    block: Block
    number: int
    type: str
    source: Place
    target: Place
    count: int
    """Of chunks, from each place on."""
    waits_for: tuple[int, int] | None = None
    """A thread block of the same rank, and a step of that."""
    signals: bool = False
    """Whether others can wait for it: `hasdep`."""
    line: int = 0

    def __str__(self) -> str:
        block = self.block
        return f"rank {block.rank}, thread block {block.id}, step {self.number} (line {self.line})"

    @property
    def kind(self) -> Kind:
        return KINDS[self.type]


@dataclass
class Gpu:
    sizes: dict[str, int]
    """The chunks that it declares for each buffer."""
    blocks: list[Block]
    line: int = 0


@dataclass
class Program:
    name: str
    collective: str
    protocol: str
    channels: int
    chunks: int
    """Of the larger of input and output."""
    in_place: bool
    out_of_place: bool
    most_bytes: int
    """Of that buffer, in the calls that it is chosen for. 0 is no limit."""
    gpus: list[Gpu]

    @property
    def ranks(self) -> int:
        return len(self.gpus)

    @property
    def blocks(self) -> list[Block]:
        return [block for gpu in self.gpus for block in gpu.blocks]

    def size(self, rank: int, buffer: str) -> int:
        """The chunks that a buffer really has. Only scratch is made as it is declared."""
        if buffer == "s":
            return self.gpus[rank].sizes[buffer]
        is_a_part = (self.collective, buffer) in [("all_gather", "i"), ("reduce_scatter", "o")]
        return self.chunks // self.ranks if is_a_part else self.chunks

    def address(self, rank: int, place: Place, *, in_place: bool) -> Place:
        """In place, one of input and output is the other, or this rank's part of it."""
        inner, outer = "io" if self.collective == "all_gather" else "oi"
        if not in_place or place.buffer != inner:
            return place
        size = self.size(rank, inner)
        return Place(outer, place.offset + rank * size * (size < self.chunks))


Cause = Literal[
    "bounds", "channel", "dependency", "race", "deadlock", "unwritten", "result", "order"
]


@dataclass(frozen=True)
class Fault:
    cause: Cause
    text: str
    steps: tuple[tuple[Step, str], ...] = ()
    """Those to look at, each with its part in it."""
    example: str = ""
