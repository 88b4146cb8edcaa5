"""The cost of an all-gather or an all-to-all over trees, from the sizes of their subtrees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from distcheck.reference.collectives.cost import Cost
from distcheck.reference.collectives.derive import Links


class Load(NamedTuple):
    """How many chunks pass over one link in one round."""

    source: int
    target: int
    all_gather: int
    all_to_all: int


Loads = list[list[Load]]


def of_a_tree(ranks: int, down: Links, origins: range) -> tuple[Loads, Loads]:
    """Returns the rounds up and those down, if only the chunks of `origins` take this tree.

    Over a link to a subtree go the chunks that start on one side and are due on the other.
    """
    size, starting = [1] * ranks, [int(rank in origins) for rank in range(ranks)]
    upward: Loads = []
    downward: Loads = []
    for pairs in reversed(down):
        upward.append([])
        downward.insert(0, [])
        for parent, child in pairs:
            inside, outside = starting[child], len(origins) - starting[child]
            upward[-1].append(Load(child, parent, inside, inside * (ranks - size[child])))
            downward[0].append(Load(parent, child, outside, outside * size[child]))
            size[parent] += size[child]
            starting[parent] += inside
    return upward, downward


def costs(ranks: int, rounds: Sequence[Sequence[Load]]) -> tuple[Cost, Cost]:
    """Those of the all-gather and of the all-to-all."""
    return (
        _cost(([(s, t, chunks) for s, t, chunks, _ in loads] for loads in rounds), ranks),
        _cost(([(s, t, chunks) for s, t, _, chunks in loads] for loads in rounds), ranks * ranks),
    )


def _cost(rounds: Iterable[list[tuple[int, int, int]]], chunks: int) -> Cost:
    total = Cost(0, 0, 0)
    for links in rounds:
        sent: Counter[int] = Counter()
        received: Counter[int] = Counter()
        for source, target, count in links:
            sent[source] += count
            received[target] += count
        if busiest := max([0, *sent.values(), *received.values()]):
            total += Cost(1, Fraction(busiest, chunks), Fraction(sent.total(), chunks))
    return total
