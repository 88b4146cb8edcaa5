"""Schedules: an algorithm as plain data, and the executor that carries one out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from distcheck.reference.collectives.arguments import Array

T = TypeVar("T")


class Send(NamedTuple):
    """`source` sends its `chunk` to `target`, which reduces it into its own or stores it."""

    source: int
    target: int
    chunk: int
    reduce: bool = False


class Table(NamedTuple):
    """The sends of one round, with an array for each field. Millions of them fit."""

    source: Array
    target: Array
    chunk: Array
    reduce: Array

    @classmethod
    def of(cls, source: Array, target: Array, chunk: Array, *, reduce: bool = False) -> Table:
        return cls(source, target, chunk, np.full(len(chunk), reduce))

    def sends(self) -> tuple[Send, ...]:
        return tuple(map(Send._make, zip(*(column.tolist() for column in self), strict=True)))


@dataclass(frozen=True, init=False)
class Schedule:
    """Rounds of sends. Those of one round happen at once: each reads the state before it."""

    ranks: int
    chunks: int
    rounds: tuple[tuple[Send, ...], ...] = functools.cached_property(  # type: ignore[assignment]
        lambda self: tuple(table.sends() for table in self.tables)
    )

    def __init__(self, ranks: int, chunks: int, rounds: Iterable[Iterable[Send]]) -> None:
        """Any iterables will do for `rounds`, and a plain tuple for a `Send`."""
        vars(self).update(ranks=ranks, chunks=chunks, rounds=tuple(map(_round, rounds)))

    @classmethod
    def from_tables(cls, ranks: int, chunks: int, tables: Iterable[Table]) -> Schedule:
        """Leaves out the empty ones. Its `rounds` are made only if someone asks for them."""
        schedule, kept = cls.__new__(cls), tuple(table for table in tables if table.chunk.size)
        vars(schedule).update(ranks=ranks, chunks=chunks, _tables=kept)
        return schedule

    @property
    def tables(self) -> tuple[Table, ...]:
        """Empty unless it was made from them."""
        found: tuple[Table, ...] = vars(self).get("_tables", ())
        return found


def _round(sends: Iterable[Send]) -> tuple[Send, ...]:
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
