"""Ways to make one schedule out of another, so that each algorithm states only its own idea."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike

from distcheck.reference.collectives.schedule import Schedule, Send, Table

Pair = tuple[int, int]
"""A source and a target."""
Links = list[list[Pair]]
"""Who talks to whom in each round."""


def build(ranks: int, chunks: int, rounds: Iterable[Sequence[Send]]) -> Schedule:
    """Returns a schedule of those rounds in which something is sent."""
    return Schedule(ranks, chunks, [sends for sends in rounds if sends])


def _tables(schedule: Schedule) -> list[Table]:
    return [Table.of(sends) for sends in schedule.rounds if sends]


def flood(ranks: int, links: Links, origins: Iterable[int | None]) -> Schedule:
    """Chunk c starts at `origins[c]`, and over each link goes all that the target still lacks.

    With a chunk for each rank this is an all-gather, and with a single chunk a broadcast.
    """
    starts = [-1 if origin is None else origin for origin in origins]
    has = np.equal.outer(np.arange(ranks), starts)
    tables = []
    for pairs in filter(None, links):
        had, news = has.copy(), []
        for source, target in pairs:
            news.append((had[source] > has[target]).nonzero()[0])
            has[target] |= had[source]
        sources, targets = np.repeat(np.transpose(pairs), list(map(len, news)), axis=1)
        tables.append(Table(sources, targets, np.concatenate(news)))
    return build(ranks, len(starts), tables)


def there_and_back(down: Links) -> Links:
    """Given the links from a tree's root to its leaves, returns the way up and then down again."""
    return [[(child, parent) for parent, child in pairs] for pairs in reversed(down)] + down


def mirror(spread: Schedule) -> Schedule:
    """Plays a schedule backwards, reducing where it stored.

    If each rank received each chunk once, a broadcast becomes a reduce, and an all-gather a
    reduce-scatter.
    """
    tables = (Table(t.target, t.source, t.chunk, reduce=True) for t in _tables(spread)[::-1])
    return build(spread.ranks, spread.chunks, tables)


def chain(first: Schedule, second: Schedule) -> Schedule:
    return build(first.ranks, first.chunks, _tables(first) + _tables(second))


def collect_then_spread(spread: Schedule) -> Schedule:
    """An all-reduce: each chunk is reduced to where `spread` starts it, and then spread."""
    return chain(mirror(spread), spread)


def overlay(first: Schedule, second: Schedule) -> Schedule:
    """Runs two schedules, on different chunks of one buffer, at the same time."""
    tables = (
        Table(*map(np.concatenate, zip(*(table.columns for table in both if table), strict=True)))
        for both in zip_longest(_tables(first), _tables(second))
    )
    return build(first.ranks, first.chunks, tables)


def rotate(schedule: Schedule, root: int) -> Schedule:
    """Renumbers the ranks, so that `root` plays the part of rank 0."""
    n = schedule.ranks
    rounds = (
        [Send((s.source + root) % n, (s.target + root) % n, s.chunk, s.reduce) for s in sends]
        for sends in schedule.rounds
    )
    return build(n, schedule.chunks, rounds)


def route(all_gather: Schedule, origins: ArrayLike, destinations: ArrayLike) -> Schedule:
    """Chunk c goes from `origins[c]` to `destinations[c]`, by the way that the all-gather takes."""
    n, rounds = all_gather.ranks, _tables(all_gather)
    when, whence = np.full((2, n * n), -1, np.int32)  # At origin * n + rank.
    for number, table in enumerate(rounds):
        arrival = table.chunk * n + table.target
        when[arrival], whence[arrival] = number, table.source
    # From the end of each journey back to its start.
    rows, places = np.asarray(origins, np.int32) * n, np.array(destinations, np.int32)
    arrivals, tables = when.take(rows + places), []
    for number in reversed(range(len(rounds))):
        chunks = np.flatnonzero(arrivals == number)
        row, targets = rows.take(chunks), places.take(chunks)
        sources = places[chunks] = whence.take(row + targets)
        arrivals[chunks] = when.take(row + sources)
        tables.append(Table(sources, targets, chunks.astype(np.int32)))
    return build(n, len(rows), tables[::-1])


def without(schedule: Schedule, earlier: Schedule) -> Schedule:
    """Leaves out what would go to a rank that has sent the same chunk in the `earlier` one."""
    passed = np.zeros((schedule.ranks, schedule.chunks), bool)
    for table in _tables(earlier):
        passed[table.source, table.chunk] = True
    kept = ((table, ~passed[table.target, table.chunk]) for table in _tables(schedule))
    tables = (Table(*(column[news] for column in table.columns)) for table, news in kept)
    return build(schedule.ranks, schedule.chunks, tables)
