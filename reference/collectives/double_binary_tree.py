"""Double binary tree: two trees that each carry half of the buffer, in a pipeline.

The leaves of a binary tree, half of its ranks, pass nothing on. The second tree numbers the ranks
backwards, so that those leaves are its inner nodes and every rank's link has work.
"""

from __future__ import annotations

from fractions import Fraction
from itertools import zip_longest

from distcheck.reference.collectives import derive, loads
from distcheck.reference.collectives.cost import Cost, Costs
from distcheck.reference.collectives.schedule import Schedule, Send

SEGMENTS = 4
"""Each half is cut into this many chunks, which follow one another through its tree."""


def _height(ranks: int) -> int:
    return ranks.bit_length() - 1


def _trees(ranks: int) -> tuple[derive.Links, derive.Links]:
    """The links of each tree, level by level. The first is a heap: r has 2r + 1 and 2r + 2."""
    first = [
        [
            ((child - 1) // 2, child)
            for child in range(2**level - 1, min(2 ** (level + 1) - 1, ranks))
        ]
        for level in range(1, _height(ranks) + 1)
    ]
    last = ranks - 1
    return first, [[(last - parent, last - child) for parent, child in level] for level in first]


def _down(ranks: int) -> Schedule:
    """Rank 0 spreads the first half and the last rank the second, a segment more in each round."""
    rounds: list[list[Send]] = [[] for _ in range(_height(ranks) + SEGMENTS)]
    for half, tree in enumerate(_trees(ranks)):
        for level, pairs in enumerate(tree):
            for segment in range(SEGMENTS):
                rounds[level + segment] += [Send(*p, half * SEGMENTS + segment) for p in pairs]
    return derive.build(ranks, 2 * SEGMENTS, rounds)


def broadcast(ranks: int, root: int) -> Schedule:
    """The root heads the first tree, and begins by giving the second tree its half."""
    handover = [Send(0, ranks - 1, chunk) for chunk in range(SEGMENTS, 2 * SEGMENTS)]
    rounds = ([s for s in sends if s.target != 0] for sends in [handover, *_down(ranks).rounds])
    return derive.rotate(derive.build(ranks, 2 * SEGMENTS, rounds), root)


def all_gather(ranks: int) -> Schedule:
    """The chunks of even ranks take the first tree, and those of odd ranks the second."""
    even, odd = (
        derive.flood(
            ranks, derive.there_and_back(tree), [r if r % 2 == half else None for r in range(ranks)]
        )
        for half, tree in enumerate(_trees(ranks))
    )
    return derive.overlay(even, odd)


def all_reduce(ranks: int) -> Schedule:
    """Each half is reduced up its own tree in segments, and its total comes down the same way."""
    return derive.collect_then_spread(_down(ranks))


def cost(ranks: int) -> Cost:
    """2(h + s - 1) rounds of 1/s buffers, for trees of height h = floor(log n) and s segments."""
    if ranks == 1:
        return Cost(0, 0, 0)
    rounds = _height(ranks) + SEGMENTS - 1
    # The busiest rank serves two children, except while a lone leaf is the only level at work.
    lone = SEGMENTS if ranks == 2 else int(ranks == 2 ** _height(ranks))
    return Cost(2 * rounds, Fraction(2 * rounds - lone, SEGMENTS), 2 * (ranks - 1))


def other_costs(n: int) -> Costs:
    """A broadcast is the handover of half a buffer, and then half of an all-reduce."""
    whole, trees = cost(n), []
    for half, tree in enumerate(_trees(n)):
        upward, downward = loads.of_a_tree(n, tree, range(half, n, 2))
        trees.append([links for links in upward + downward if any(x.all_gather for x in links)])
    return Costs(
        Cost(whole.rounds // 2 + 1, Fraction(whole.volume + 1, 2), n - 1),
        *loads.costs(n, [[*a, *b] for a, b in zip_longest(*trees, fillvalue=())]),
    )
