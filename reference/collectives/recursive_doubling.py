"""Recursive doubling: in round k, ranks whose numbers differ in bit k swap all that they have.

That needs a power of two, the core. Each rank beyond it hands its data to a rank of the core
first, and is given the result last.
"""

from __future__ import annotations

from fractions import Fraction

from distcheck.reference.collectives import derive
from distcheck.reference.collectives.cost import Cost, Costs, doublings, with_bit
from distcheck.reference.collectives.schedule import Schedule, Send


def core(ranks: int) -> int:
    """The largest power of two that is at most `ranks`."""
    return 1 << (ranks.bit_length() - 1)


def _swaps(ranks: int) -> derive.Links:
    return [[(rank, rank ^ (1 << k)) for rank in range(ranks)] for k in range(doublings(ranks))]


def _beyond(ranks: int) -> list[derive.Pair]:
    """From the core to each rank beyond it."""
    return list(enumerate(range(core(ranks), ranks)))


def _links(ranks: int) -> derive.Links:
    inward, outward = derive.there_and_back([_beyond(ranks)])
    return [inward, *_swaps(core(ranks)), outward]


def fold(ranks: int, inner: Schedule) -> Schedule:
    """Extends an all-reduce of the core to all `ranks`."""
    if ranks == inner.ranks:
        return inner
    outward = [Send(*pair, chunk) for pair in _beyond(ranks) for chunk in range(inner.chunks)]
    inward = [Send(send.target, send.source, send.chunk, reduce=True) for send in outward]
    return derive.build(ranks, inner.chunks, [inward, *inner.rounds, outward])


def fold_cost(ranks: int) -> Cost:
    beyond = ranks - core(ranks)
    return Cost(2, 2, 2 * beyond) if beyond else Cost(0, 0, 0)


def broadcast(ranks: int, root: int) -> Schedule:
    return derive.rotate(derive.flood(ranks, _links(ranks), [0]), root)


def all_gather(ranks: int) -> Schedule:
    return derive.flood(ranks, _links(ranks), range(ranks))


def all_reduce(ranks: int) -> Schedule:
    """Partners swap their whole buffers and both reduce, so nothing is left to send back."""
    rounds = ([Send(*pair, 0, reduce=True) for pair in pairs] for pairs in _swaps(core(ranks)))
    return fold(ranks, derive.build(core(ranks), 1, rounds))


def cost(ranks: int) -> Cost:
    """log p rounds and buffers for a core of p, and 2 more of each if there are ranks beyond it."""
    steps = doublings(core(ranks))
    return Cost(steps, steps, core(ranks) * steps) + fold_cost(ranks)


def other_costs(n: int) -> Costs:
    """In round k a rank stands for a block of 2**k ranks of the core, and for those beyond them.

    The first two blocks are the largest. In an all-to-all it sends their chunks for those ranks
    whose low k + 1 bits are its partner's.
    """
    p, folds = core(n), int(n > core(n))
    gather = Cost(2 * folds, folds, n - 1)
    exchange = Cost(2, Fraction(2 * (n - 1), n * n), Fraction(2 * (n - p) * (n - 1), n * n))
    exchange = exchange if folds else Cost(0, 0, 0)
    for k in range(doublings(p)):
        block = 1 << k
        first, second = (block + len(range(n - p)[i : i + block]) for i in (0, block))
        busiest = max(first * len(range(block, n, 2 * block)), second * len(range(0, n, 2 * block)))
        crossing = 2 * with_bit(n, k) * (n - with_bit(n, k))
        gather += Cost(1, Fraction(first, n), 0)
        exchange += Cost(1, Fraction(busiest, n * n), Fraction(crossing, n * n))
    return Costs(Cost(doublings(n), doublings(n), n - 1), gather, exchange)
