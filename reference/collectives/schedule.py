"""Schedules: an algorithm as plain data, and the executor that carries one out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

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
    rounds: tuple[tuple[Send, ...], ...]


def execute(
    schedule: Schedule, held: list[dict[int, T]], combine: Callable[[T, T], T] | None = None
) -> None:
    """Runs `schedule` on `held[rank][chunk]`. Entries are replaced, and never written into."""
    for sends in schedule.rounds:
        in_flight = [held[send.source][send.chunk] for send in sends]
        for send, message in zip(sends, in_flight, strict=True):
            if send.reduce:
                assert combine is not None
                message = combine(message, held[send.target][send.chunk])
            held[send.target][send.chunk] = message
