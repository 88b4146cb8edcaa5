"""The ways of sharing a batch's rows out among the replicas.

Diagnosis takes a step again under several of them, since each fault shows only under some.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distcheck.adapters.probe.protocol import Shards


@dataclass(frozen=True)
class Sharding:
    """A rule that says which rows of the global batch each replica gets."""

    name: str
    shards: Callable[[list[int]], Shards]
    """Is given the number of rows that each replica has read."""


def _split(rows: Any, sizes: list[int]) -> Shards:
    return [part.tolist() for part in np.split(np.asarray(rows, int), np.cumsum(sizes)[:-1])]


def _equal_shards(sizes: list[int]) -> Shards:
    each = max(sum(sizes) // len(sizes), 1)
    return _split(np.arange(each * len(sizes)) % sum(sizes), [each] * len(sizes))


def _round_robin(sizes: list[int]) -> Shards:
    shards: Shards = np.reshape(_equal_shards(sizes), (-1, len(sizes))).T.tolist()
    return shards


AS_READ = Sharding("as read", lambda sizes: _split(range(sum(sizes)), sizes))
"""Each replica gets the rows that the strategy has given it."""
EQUAL = Sharding("equal", _equal_shards)
"""Rows are left out or repeated, so that all replicas get equally many."""
REGROUPED = Sharding("regrouped", _round_robin)
"""The rows of EQUAL, grouped differently: they go to the replicas in turn."""


def same_everywhere(replica: int) -> Sharding:
    """Every replica gets this replica's rows, so that a local statistic equals the global one."""
    return Sharding(f"all as {replica}", lambda sizes: [_equal_shards(sizes)[replica]] * len(sizes))


def single_shard(replica: int) -> Sharding:
    """This replica's rows are the whole batch. Only a baseline without a strategy can take that."""
    return Sharding(f"only {replica}", lambda sizes: [_equal_shards(sizes)[replica]])


def reordered(seed: int) -> Sharding:
    """Each replica gets its own rows in another order, which changes rounding and nothing else."""

    def shards(sizes: list[int]) -> Shards:
        generator = np.random.default_rng(seed)
        return [generator.permutation(part).astype(int).tolist() for part in AS_READ.shards(sizes)]

    return Sharding(f"reordered {seed}", shards)
