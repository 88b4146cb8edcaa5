"""Halving-doubling (Rabenseifner): the partners of recursive doubling, on parts of the buffer."""

from __future__ import annotations

from fractions import Fraction

from distcheck.reference.collectives import derive, recursive_doubling
from distcheck.reference.collectives.cost import Cost, Costs, doublings
from distcheck.reference.collectives.recursive_doubling import core, fold, fold_cost
from distcheck.reference.collectives.schedule import Schedule


def all_gather(ranks: int) -> Schedule:
    """The doubling half. Its mirror image, the reduce-scatter, is the halving half."""
    return recursive_doubling.all_gather(ranks)


def broadcast(ranks: int, root: int) -> Schedule:
    """The root scatters its buffer by halving, and the parts are gathered by doubling."""
    gather = all_gather(ranks)
    scatter = derive.route(gather, [root] * ranks, range(ranks))
    return derive.chain(scatter, derive.without(gather, scatter))


def all_reduce(ranks: int) -> Schedule:
    """Partners halve their shares until each has one chunk's total, then double them again."""
    return fold(ranks, derive.collect_then_spread(all_gather(core(ranks))))


def cost(ranks: int) -> Cost:
    """2 log p rounds and 2(p - 1)/p buffers for a core of p, and 2 more of each beyond it."""
    p = core(ranks)
    return Cost(2 * doublings(p), Fraction(2 * (p - 1), p), 2 * (p - 1)) + fold_cost(ranks)


def other_costs(n: int) -> Costs:
    """The scatter takes the all-gather's way inward, and its rounds send half as much each time."""
    theirs, p = recursive_doubling.other_costs(n), core(n)
    scattered = sum(len(range(1 << k, n, 2 << k)) for k in range(doublings(p)))
    scatter = Cost(doublings(p), Fraction(scattered, n), 0)
    return theirs._replace(broadcast=scatter + theirs.all_gather)
