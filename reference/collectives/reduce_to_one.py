"""Reduce-to-one: every rank talks only to one of them, whose link carries everything."""

from __future__ import annotations

from fractions import Fraction

from distcheck.reference.collectives import derive
from distcheck.reference.collectives.cost import Cost, Costs
from distcheck.reference.collectives.schedule import Schedule


def _star(ranks: int, centre: int) -> derive.Links:
    return [[(centre, rank) for rank in range(ranks) if rank != centre]]


def broadcast(ranks: int, root: int) -> Schedule:
    return derive.flood(ranks, _star(ranks, root), [root])


def all_gather(ranks: int) -> Schedule:
    return derive.flood(ranks, derive.there_and_back(_star(ranks, 0)), range(ranks))


def all_reduce(ranks: int) -> Schedule:
    """Rank 0 receives every buffer, and sends the total back."""
    return derive.collect_then_spread(broadcast(ranks, 0))


def cost(ranks: int) -> Cost:
    """2 rounds, and 2(n - 1) buffers."""
    return Cost(2 if ranks > 1 else 0, 2 * (ranks - 1), 2 * (ranks - 1))


def other_costs(n: int) -> Costs:
    """In an all-to-all, every other rank sends n - 1 chunks to the centre, and gets as many."""
    chunks = Fraction(2 * (n - 1) ** 2, n * n)
    return Costs(Cost(1, n - 1, n - 1), Cost(2, n - 1, n - 1), Cost(2, chunks, chunks))
