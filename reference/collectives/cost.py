"""The cost model: a round takes one latency, plus the time that its busiest rank needs.

A rank can send and receive at once, each at the full bandwidth. Arithmetic is free.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from distcheck.reference.collectives.schedule import Schedule, Table


@dataclass(frozen=True)
class Cost:
    """Amounts are in buffers. A buffer is all of a schedule's chunks, which count as equal."""

    rounds: int
    volume: Fraction | int
    """What the busiest rank of each round sends or receives, added up over the rounds."""
    traffic: Fraction | int
    """What all ranks send together."""

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.rounds + other.rounds, self.volume + other.volume, self.traffic + other.traffic
        )

    def seconds(self, size: float, latency: float, bandwidth: float) -> float:
        """The time for a buffer of `size` bytes, from seconds per round and bytes per second."""
        if not (size >= 0 and latency >= 0 and bandwidth > 0):
            raise ValueError("size and latency cannot be negative, and bandwidth must be positive")
        return self.rounds * latency + float(self.volume) * size / bandwidth


class Costs(NamedTuple):
    """A reduce costs as much as a broadcast, and a reduce-scatter as an all-gather."""

    broadcast: Cost
    """From rank 0."""
    all_gather: Cost
    all_to_all: Cost


def count_cost(schedule: Schedule) -> Cost:
    """Counts the rounds and bytes of any schedule."""
    rounds = volume = traffic = 0
    for table in map(Table.of, filter(None, schedule.rounds)):
        sources, targets = table.source, table.target
        if not (moves := sources != targets).all():
            sources, targets = sources[moves], targets[moves]
        if sources.size:
            rounds += 1
            volume += max(int(np.bincount(ranks).max()) for ranks in (sources, targets))
            traffic += sources.size
    chunks = max(schedule.chunks, 1)  # A permutation may move nothing.
    return Cost(rounds, Fraction(volume, chunks), Fraction(traffic, chunks))


def doublings(ranks: int) -> int:
    """How often 1 must be doubled to reach `ranks`: the ceiling of its binary logarithm."""
    return (ranks - 1).bit_length()


def with_bit(ranks: int, k: int) -> int:
    """How many ranks have bit k set in their number."""
    periods, rest = divmod(ranks, 2 << k)
    return (periods << k) + max(rest - (1 << k), 0)
