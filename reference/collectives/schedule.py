"""Schedules: an algorithm as plain data, and the executor that carries one out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distcheck.reference.collectives.arguments import Array

T = TypeVar("T")


class Send(NamedTuple):
    """`source` sends its `chunk` to `target`, which reduces it into its own or stores it."""

    source: int
    target: int
    chunk: int
    reduce: bool = False


@dataclass(frozen=True)
class Schedule:
    """Rounds of sends. Those of one round happen at once: each reads the state before it."""

    ranks: int
    chunks: int
    rounds: Sequence[Sequence[Send]]
    """Any iterables will do, and a plain tuple for a `Send`. They are kept as tuples."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "rounds", tuple(map(_round, self.rounds)))


def _round(sends: Iterable[Send]) -> Sequence[Send]:
    if isinstance(sends, Table):
        return sends
    found = tuple(sends)
    try:
        return found if {*map(type, found)} <= {Send} else tuple(Send(*send) for send in found)
    except TypeError as error:
        raise TypeError(f"a round must be a list of Send, not {sends!r:.80}") from error


def execute(
    schedule: Schedule, held: list[dict[int, T]], combine: Callable[[T, T], T] | None = None
) -> None:
    """Runs `schedule` on `held[rank][chunk]`. Entries are replaced, and never written into."""
    for sends in schedule.rounds:
        step(sends, held, combine)


def step(
    sends: Sequence[Send], held: list[dict[int, T]], combine: Callable[[T, T], T] | None
) -> None:
    """Runs one round. What arrives at one chunk is reduced in the order of `sends`."""
    in_flight = [held[source][chunk] for source, _, chunk, _ in sends]
    for (source, target, chunk, reduce), message in zip(sends, in_flight, strict=True):
        if reduce:
            assert combine is not None
            # The lower rank's operand comes first. Two ranks that swap values then compute the same
            # bits, even where the operands' order shows, as in min(0.0, -0.0).
            own = held[target][chunk]
            message = combine(message, own) if source < target else combine(own, message)
        held[target][chunk] = message


class Table(Sequence[Send]):
    """A round that keeps an array for each field of its sends, so that millions of them fit.

    It reads, compares and hashes as the tuple of those sends.
    """

    def __init__(self, source: Array, target: Array, chunk: Array, reduce: Array | bool = False):
        self.source, self.target, self.chunk = source, target, chunk
        self.reduce = np.full(len(chunk), reduce)
        self.columns = (self.source, self.target, self.chunk, self.reduce)

    @classmethod
    def of(cls, sends: Sequence[Send]) -> Table:
        """Returns a round, which must not be empty, as a table."""
        return sends if isinstance(sends, cls) else cls(*map(np.array, zip(*sends, strict=True)))

    @functools.cached_property
    def _sends(self) -> tuple[Send, ...]:
        return tuple(map(Send._make, zip(*(c.tolist() for c in self.columns), strict=True)))

    def __len__(self) -> int:
        return len(self.chunk)

    def __iter__(self) -> Iterator[Send]:
        return iter(self._sends)

    def __getitem__(self, index: Any) -> Any:
        return self._sends[index]

    def __add__(self, other: Iterable[Send]) -> tuple[Send, ...]:
        return (*self, *other)

    def __radd__(self, other: Iterable[Send]) -> tuple[Send, ...]:
        return (*other, *self)

    def __eq__(self, other: object) -> bool:
        return other == self._sends

    def __hash__(self) -> int:
        return hash(self._sends)

    def __repr__(self) -> str:
        return repr(self._sends)
