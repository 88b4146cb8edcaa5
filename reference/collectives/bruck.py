"""Bruck: in round k, every rank sends to the one 2**k places before it.

What a rank has doubles each round, as in recursive doubling, but any rank count will do: the last
round brings just what is missing.
"""

from __future__ import annotations

from fractions import Fraction

from distcheck.reference.collectives import derive
from distcheck.reference.collectives.cost import Cost, Costs, doublings, with_bit
from distcheck.reference.collectives.schedule import Schedule


def _shifts(ranks: int) -> derive.Links:
    return [[(r, (r - 2**k) % ranks) for r in range(ranks)] for k in range(doublings(ranks))]


def broadcast(ranks: int, root: int) -> Schedule:
    return derive.flood(ranks, _shifts(ranks), [root])


def all_gather(ranks: int) -> Schedule:
    return derive.flood(ranks, _shifts(ranks), range(ranks))


def all_reduce(ranks: int) -> Schedule:
    """Bruck's all-gather runs backwards to total each chunk, and forwards to share the totals."""
    return derive.collect_then_spread(all_gather(ranks))


def cost(ranks: int) -> Cost:
    """2 ceil(log n) rounds, and 2(n - 1)/n buffers."""
    return Cost(2 * doublings(ranks), Fraction(2 * (ranks - 1), ranks), 2 * (ranks - 1))


def other_costs(n: int) -> Costs:
    """In an all-to-all, a chunk makes one hop for each bit that is set in its distance."""
    rounds, hops = doublings(n), sum(with_bit(n, k) for k in range(doublings(n)))
    return Costs(
        Cost(rounds, rounds, n - 1),
        Cost(rounds, Fraction(n - 1, n), n - 1),
        Cost(rounds, Fraction(hops, n * n), Fraction(hops, n)),
    )
