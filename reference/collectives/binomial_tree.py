"""Binomial tree: each rank that has the data passes it on, so their number doubles each round."""

from __future__ import annotations

from distcheck.reference.collectives import derive, loads
from distcheck.reference.collectives.cost import Cost, Costs, doublings
from distcheck.reference.collectives.schedule import Schedule


def down(ranks: int) -> derive.Links:
    """In round k, the first 2**k ranks each reach the rank 2**k places on."""
    return [
        [(rank, rank + 2**k) for rank in range(min(2**k, ranks - 2**k))]
        for k in range(doublings(ranks))
    ]


def broadcast(ranks: int, root: int) -> Schedule:
    return derive.rotate(derive.flood(ranks, down(ranks), [0]), root)


def all_gather(ranks: int) -> Schedule:
    return derive.flood(ranks, derive.there_and_back(down(ranks)), range(ranks))


def all_reduce(ranks: int) -> Schedule:
    """Whole buffers are reduced up the tree to rank 0, and the total comes down the same way."""
    return derive.collect_then_spread(broadcast(ranks, 0))


def cost(ranks: int) -> Cost:
    """2 ceil(log n) rounds, and as many buffers."""
    return Cost(2 * doublings(ranks), 2 * doublings(ranks), 2 * (ranks - 1))


def other_costs(n: int) -> Costs:
    upward, downward = loads.of_a_tree(n, down(n), range(n))
    return Costs(Cost(doublings(n), doublings(n), n - 1), *loads.costs(n, upward + downward))
