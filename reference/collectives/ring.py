"""Ring: every rank sends only to the next one. It moves the fewest bytes, in the most rounds."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from distcheck.reference.collectives import derive
from distcheck.reference.collectives.cost import Cost, Costs
from distcheck.reference.collectives.schedule import Schedule, Send, Table


def _lap(ranks: int, *, first: int, reduce: bool) -> Schedule:
    """Rank r starts chunk r + `first` round the ring, then passes on whatever it last received."""
    r = np.arange(ranks)
    rounds = (
        Table(r, (r + 1) % ranks, (r + first - step) % ranks, reduce=reduce)
        for step in range(ranks - 1)
    )
    return derive.build(ranks, ranks, rounds)


def broadcast(ranks: int, root: int) -> Schedule:
    """The root's whole buffer goes round once. Takes n - 1 rounds."""
    hops = (Send((root + i) % ranks, (root + i + 1) % ranks, 0) for i in range(ranks - 1))
    return Schedule(ranks, 1, tuple((hop,) for hop in hops))


def all_gather(ranks: int) -> Schedule:
    """Rank r starts with chunk r. Takes n - 1 rounds."""
    return _lap(ranks, first=0, reduce=False)


def all_reduce(ranks: int) -> Schedule:
    """One lap leaves rank r with the total of chunk r, and a second shares the totals."""
    return derive.chain(_lap(ranks, first=-1, reduce=True), all_gather(ranks))


def all_to_all(ranks: int) -> Schedule:
    """In round k each rank sends straight to the one k places on.

    This is the exception to the ring's rule: passing chunks on would move n/2 times the bytes.
    """
    r = np.arange(ranks)
    rounds = (Table(r, (r + k) % ranks, r * ranks + (r + k) % ranks) for k in range(1, ranks))
    return derive.build(ranks, ranks * ranks, rounds)


def cost(ranks: int) -> Cost:
    """2(n - 1) rounds, and 2(n - 1)/n buffers."""
    return Cost(2 * (ranks - 1), Fraction(2 * (ranks - 1), ranks), 2 * (ranks - 1))


def other_costs(n: int) -> Costs:
    """Each takes n - 1 rounds of one chunk."""
    return Costs(
        Cost(n - 1, n - 1, n - 1),
        Cost(n - 1, Fraction(n - 1, n), n - 1),
        Cost(n - 1, Fraction(n - 1, n * n), Fraction(n - 1, n)),
    )
