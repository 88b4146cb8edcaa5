"""Halving-doubling (Rabenseifner): the partners of recursive doubling, on parts of the buffer."""

from __future__ import annotations

from fractions import Fraction

from distcheck.reference.collectives import derive, recursive_doubling
from distcheck.reference.collectives.cost import Cost, doublings
from distcheck.reference.collectives.recursive_doubling import core, fold, fold_cost
from distcheck.reference.collectives.schedule import Schedule


def all_gather(ranks: int) -> Schedule:
    """The doubling half. Its mirror image, the reduce-scatter, is the halving half."""
    return recursive_doubling.all_gather(ranks)


def broadcast(ranks: int, root: int) -> Schedule:
    """The root scatters its buffer by halving, and the parts are gathered by doubling."""
    gather = all_gather(ranks)
    scatter = derive.route(gather, [(root, rank) for rank in range(ranks)])
    passed = {(send.source, send.chunk) for sends in scatter.rounds for send in sends}
    rest = [[s for s in sends if (s.target, s.chunk) not in passed] for sends in gather.rounds]
    return derive.build(ranks, ranks, [*scatter.rounds, *rest])


def all_reduce(ranks: int) -> Schedule:
    """Partners halve their shares until each has one chunk's total, then double them again."""
    return fold(ranks, derive.collect_then_spread(all_gather(core(ranks))))


def cost(ranks: int) -> Cost:
    """2 log p rounds and 2(p - 1)/p buffers for a core of p, and 2 more of each beyond it."""
    p = core(ranks)
    return Cost(2 * doublings(p), Fraction(2 * (p - 1), p), 2 * (p - 1)) + fold_cost(ranks)
