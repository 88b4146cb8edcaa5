"""The batches that a side has drawn, and the ways of dealing a batch's rows to the replicas."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distcheck.adapters.probe.protocol import DataPass, ShardedBatch, Shards


@dataclass(frozen=True)
class Deal:
    name: str
    rows: Callable[[list[int]], Shards]
    """From the number of rows that each replica drew."""


def _cut(order: Any, sizes: list[int]) -> Shards:
    return [part.tolist() for part in np.split(np.asarray(order, int), np.cumsum(sizes)[:-1])]


def _even(sizes: list[int]) -> Shards:
    each = max(sum(sizes) // len(sizes), 1)
    return _cut(np.arange(each * len(sizes)) % sum(sizes), [each] * len(sizes))


DRAWN = Deal("drawn", lambda sizes: _cut(range(sum(sizes)), sizes))
EVEN = Deal("even", _even)
"""As many rows as give each replica an equal share."""
ROUND_ROBIN = Deal(
    "round robin",
    lambda sizes: np.reshape(_even(sizes), (-1, len(sizes))).T.tolist(),
)
"""The rows of EVEN, in other company."""


def repeated(replica: int) -> Deal:
    """Every replica gets the same rows, so that a local statistic equals the global one."""
    return Deal(f"repeated {replica}", lambda sizes: [_even(sizes)[replica]] * len(sizes))


def alone(replica: int) -> Deal:
    """One replica's rows as the whole batch. Only for the baseline."""
    return Deal(f"alone {replica}", lambda sizes: [_even(sizes)[replica]])


def reordered(seed: int) -> Deal:
    """Each replica's own rows in another order, which changes rounding and nothing else."""

    def rows(sizes: list[int]) -> Shards:
        generator = np.random.default_rng(seed)
        return [generator.permutation(part).astype(int).tolist() for part in DRAWN.rows(sizes)]

    return Deal(f"reordered {seed}", rows)


@dataclass(frozen=True)
class Batch:
    stream: str
    index: int
    files: list[str]
    splits: list[list[int]]
    """For each leaf, how many rows each replica drew."""
    partial: bool
    share: float
    """The part of the data's batches that are split in this manner."""

    @property
    def sizes(self) -> list[int]:
        return self.splits[0]

    @property
    def manner(self) -> tuple[str, bool]:
        return _evenness(self.sizes), self.partial

    @property
    def even(self) -> bool:
        return all(len(set(split)) == 1 for split in self.splits)

    def dealt(self, deal: Deal, *, joined: bool) -> ShardedBatch:
        deals = [deal.rows(split) for split in self.splits]
        if joined:
            deals = [[[row for part in rows for row in part]] for rows in deals]
        return ShardedBatch(stream=self.stream, files=self.files, shards=deals)


def _evenness(sizes: list[int]) -> str:
    return "empty" if not min(sizes) else "uneven" if len(set(sizes)) > 1 else "even"


def _rows_in_order(surveys: list[DataPass]) -> list[tuple[int, int]]:
    digests, rows = [iter(survey.digests) for survey in surveys], []
    for step in zip(*(survey.sizes for survey in surveys), strict=False):
        parts = [(own, size) for own, sizes in zip(digests, step, strict=True) for size in sizes]
        for replica, (own, size) in enumerate(parts):
            rows += [(replica, digest) for digest in itertools.islice(own, size)]
    return rows


class Stream:
    """One side's training or validation data, from the surveys of its processes."""

    def __init__(self, name: str, prefix: str, surveys: list[DataPass]) -> None:
        self.ended, self.has_no_last = surveys[0].ended, surveys[0].has_no_last
        self.rows = _rows_in_order(surveys)
        """For each row, its replica and a number that equal rows share."""
        steps = zip(*(survey.sizes for survey in surveys), strict=False)
        self.sizes = [[size for part in parts for size in part] for parts in steps]
        self.totals = [sum(sizes) for sizes in self.sizes]
        manners = [(_evenness(s), sum(s) < self.totals[0]) for s in self.sizes]
        counts = Counter(manners)
        kept = [survey.saved for survey in surveys]
        self.batches = [
            Batch(
                name,
                index,
                [f"{prefix}-{name}-{rank}-{index}" for rank in range(len(kept))],
                [
                    [size for part in parts for size in part]
                    for parts in zip(*(splits[index] for splits in kept), strict=True)
                ],
                manners[index][1],
                counts[manners[index]] / len(manners),
            )
            for index in sorted(set(kept[0]).intersection(*kept))
            if self.totals[index]
        ]

    @classmethod
    def empty(cls, name: str) -> Stream:
        return cls(name, "", [DataPass()])

    def one_of_each(self) -> list[Batch]:
        """The first batch of each manner."""
        firsts: dict[tuple[str, bool], Batch] = {}
        for batch in self.batches:
            firsts.setdefault(batch.manner, batch)
        return list(firsts.values())

    def chosen(self, first: int) -> list[Batch]:
        """The `first` batches, one of each other manner, and the last."""
        last, odd = len(self.sizes) - 1 if self.ended else None, self.one_of_each()
        return [b for b in self.batches if b.index < first or b.index == last or b in odd]
