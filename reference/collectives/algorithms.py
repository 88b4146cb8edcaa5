"""The algorithms by name.

Each is a module with `all_reduce(ranks)`, `all_gather(ranks)`, `broadcast(ranks, root)` and the
`cost(ranks)` of its all-reduce. Its other collectives follow from those, and have `other_costs`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from distcheck.reference.collectives import (
    arguments,
    binomial_tree,
    bruck,
    derive,
    double_binary_tree,
    halving_doubling,
    hierarchical,
    recursive_doubling,
    reduce_to_one,
    ring,
)
from distcheck.reference.collectives.cost import Cost, Costs
from distcheck.reference.collectives.schedule import Schedule


class Algorithm(Protocol):
    def all_reduce(self, ranks: int) -> Schedule: ...
    def all_gather(self, ranks: int) -> Schedule: ...
    def broadcast(self, ranks: int, root: int) -> Schedule: ...
    def cost(self, ranks: int) -> Cost: ...
    def other_costs(self, ranks: int, /) -> Costs: ...


MODULES: dict[str, Algorithm] = {
    "reduce_to_one": reduce_to_one,
    "ring": ring,
    "recursive_doubling": recursive_doubling,
    "halving_doubling": halving_doubling,
    "binomial_tree": binomial_tree,
    "double_binary_tree": double_binary_tree,
    "bruck": bruck,
    "hierarchical": hierarchical,
}
ALGORITHMS = tuple(MODULES)

_MIRRORED = {"reduce": "broadcast", "reduce_scatter": "all_gather"}
_MOST_CACHED_RANKS = 64  # A schedule for 1,024 ranks can take hundreds of megabytes.


def known(algorithm: str) -> str:
    """Returns `algorithm` if the collectives take it."""
    return arguments.choice("algorithm", algorithm, ("auto", *ALGORITHMS))


def schedule_for(
    algorithm: str,
    ranks: int,
    collective: str = "all_reduce",
    *,
    root: int = 0,
    pairs: Iterable[derive.Pair] = (),
) -> Schedule:
    """Returns an algorithm's schedule. `root` is for reduce and broadcast, `pairs` for permute."""
    ranks = arguments.rank_count(ranks)
    return (_cached if ranks <= _MOST_CACHED_RANKS else _build)(
        arguments.choice("algorithm", algorithm, ALGORITHMS),
        ranks,
        arguments.choice("collective", collective, arguments.COLLECTIVES),
        arguments.rank("root", root, ranks),
        arguments.pairs(pairs, ranks),
    )


def predict_cost(algorithm: str, ranks: int, collective: str = "all_reduce") -> Cost:
    """Returns the cost of an algorithm from its formula, without a schedule. Any root is rank 0."""
    module = MODULES[arguments.choice("algorithm", algorithm, ALGORITHMS)]
    ranks = arguments.rank_count(ranks)
    if arguments.choice("collective", collective, arguments.COLLECTIVES) == "permute":
        raise ValueError("the cost of a permute depends on its pairs: use count_cost")
    if collective == "all_reduce" or ranks == 1:
        return module.cost(ranks)
    cost: Cost = getattr(module.other_costs(ranks), _MIRRORED.get(collective, collective))
    return cost


def _build(
    name: str, ranks: int, collective: str, root: int, pairs: tuple[derive.Pair, ...]
) -> Schedule:
    algorithm = MODULES[name]
    match collective:
        case "all_reduce":
            return algorithm.all_reduce(ranks)
        case "broadcast":
            return algorithm.broadcast(ranks, root)
        case "reduce":
            return derive.mirror(algorithm.broadcast(ranks, root))
        case "all_gather":
            return algorithm.all_gather(ranks)
        case "reduce_scatter":
            return derive.mirror(algorithm.all_gather(ranks))
        case "all_to_all" if name == "ring":
            return ring.all_to_all(ranks)
        case "all_to_all":
            return derive.route(algorithm.all_gather(ranks), *np.divmod(np.arange(ranks**2), ranks))
    return derive.route(algorithm.all_gather(ranks), *np.reshape(pairs, (-1, 2)).T)


_cached = functools.lru_cache(maxsize=64)(_build)
