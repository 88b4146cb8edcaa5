"""Ways to make one schedule out of another, so that each algorithm states only its own idea."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from distcheck.reference.collectives.schedule import Schedule, Send

Pair = tuple[int, int]
"""A source and a target."""
Links = list[list[Pair]]
"""Who talks to whom in each round."""


def build(ranks: int, chunks: int, rounds: Iterable[Iterable[Send]]) -> Schedule:
    """Returns a schedule of those rounds in which something is sent."""
    return Schedule(ranks, chunks, tuple(filter(None, map(tuple, rounds))))


def flood(ranks: int, links: Links, origins: Iterable[int | None]) -> Schedule:
    """Chunk c starts at `origins[c]`, and over each link goes all that the target still lacks.

    With a chunk for each rank this is an all-gather, and with a single chunk a broadcast.
    """
    starts = list(origins)
    has: list[frozenset[int]] = [frozenset()] * ranks
    for chunk, origin in enumerate(starts):
        if origin is not None:
            has[origin] |= {chunk}
    rounds: list[list[Send]] = []
    for pairs in links:
        had = has.copy()
        rounds.append([])
        for source, target in pairs:
            news = had[source] - has[target]
            has[target] |= news
            rounds[-1] += [Send(source, target, chunk) for chunk in sorted(news)]
    return build(ranks, len(starts), rounds)


def there_and_back(down: Links) -> Links:
    """Given the links from a tree's root to its leaves, returns the way up and then down again."""
    return [[(child, parent) for parent, child in pairs] for pairs in reversed(down)] + down


def mirror(spread: Schedule) -> Schedule:
    """Plays a schedule backwards, reducing where it stored.

    If each rank received each chunk once, a broadcast becomes a reduce, and an all-gather a
    reduce-scatter.
    """
    rounds = (
        [Send(target, source, chunk, True) for source, target, chunk, _ in sends]
        for sends in reversed(spread.rounds)
    )
    return build(spread.ranks, spread.chunks, rounds)


def collect_then_spread(spread: Schedule) -> Schedule:
    """An all-reduce: each chunk is reduced to where `spread` starts it, and then spread."""
    return Schedule(spread.ranks, spread.chunks, mirror(spread).rounds + spread.rounds)


def overlay(first: Schedule, second: Schedule) -> Schedule:
    """Runs two schedules, on different chunks of one buffer, at the same time."""
    rounds = (a + b for a, b in zip_longest(first.rounds, second.rounds, fillvalue=()))
    return build(first.ranks, first.chunks, rounds)


def rotate(schedule: Schedule, root: int) -> Schedule:
    """Renumbers the ranks, so that `root` plays the part of rank 0."""
    n = schedule.ranks
    rounds = (
        [Send((s.source + root) % n, (s.target + root) % n, s.chunk, s.reduce) for s in sends]
        for sends in schedule.rounds
    )
    return build(n, schedule.chunks, rounds)


def route(all_gather: Schedule, journeys: Sequence[Pair]) -> Schedule:
    """Chunk c makes `journeys[c]`, by the way that the all-gather takes between those two ranks."""
    arrivals: list[dict[int, tuple[int, int]]] = [{} for _ in range(all_gather.ranks)]
    for number, sends in enumerate(all_gather.rounds):
        for source, target, origin, _ in sends:
            arrivals[origin][target] = number, source
    rounds: list[list[Send]] = [[] for _ in all_gather.rounds]
    for chunk, (origin, rank) in enumerate(journeys):
        while rank != origin:  # From the end of the journey back to its start.
            number, source = arrivals[origin][rank]
            rounds[number].append(Send(source, rank, chunk))
            rank = source
    return build(all_gather.ranks, len(journeys), rounds)
