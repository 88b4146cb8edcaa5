"""An MSCCL file as plain data, and what can be wrong with it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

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

    def __str__(self) -> str:
        return f"thread block {self.id} of rank {self.rank} (line {self.line})"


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

    @property
    def places(self) -> list[Place]:
        """Those of its source and its destination that it uses."""
        kind = self.kind
        both = (self.source, kind.reads), (self.target, kind.writes)
        return [place for place, is_used in both if is_used]


@dataclass
class Gpu:
    sizes: dict[str, int]
    """The chunks that it declares for each buffer."""
    blocks: list[Block]


@dataclass
class Program:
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
    refusal: str = ""
    """Why the executors would not read the file, though it is XML that makes sense."""
    remarks: list[str] = field(default_factory=list)
    """What the executors make of the file that its author may not expect."""

    @property
    def ranks(self) -> int:
        return len(self.gpus)

    @property
    def blocks(self) -> list[Block]:
        return [block for gpu in self.gpus for block in gpu.blocks]

    @property
    def placements(self) -> list[bool]:
        """Whether a call is in place, for each kind of call that the program is chosen for."""
        both = (False, self.out_of_place), (True, self.in_place)
        return [in_place for in_place, is_chosen in both if is_chosen]

    @property
    def share(self) -> int:
        """The chunks of one rank's part of a buffer. An all-reduce has no parts."""
        return self.chunks if self.collective == "all_reduce" else self.chunks // self.ranks

    def size(self, rank: int, buffer: str) -> int:
        """The chunks that a buffer really has. Only scratch is made as it is declared."""
        if buffer == "s":
            return self.gpus[rank].sizes[buffer]
        is_a_part = (self.collective, buffer) in [("all_gather", "i"), ("reduce_scatter", "o")]
        return self.share if is_a_part else self.chunks

    def address(self, rank: int, place: Place, *, in_place: bool) -> Place:
        """In place, one of input and output is the other, or this rank's part of it."""
        inner, outer = "io" if self.collective == "all_gather" else "oi"
        if not in_place or place.buffer != inner:
            return place
        size = self.size(rank, inner)
        start = rank * size if size < self.chunks else 0
        return Place(outer, start + place.offset)


@dataclass(frozen=True)
class Fault:
    cause: str
    """Such as `race` or `deadlock`. The manual lists them."""
    text: str
    steps: tuple[tuple[Step, str], ...] = ()
    """Those to look at, each with its part in it."""
    example: str = ""
    summands: dict[Step, list[int]] = field(default_factory=dict)
    """For the reductions behind a fault of order: the set of ranks in each of the two operands."""
