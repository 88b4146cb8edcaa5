"""Ring schedules: every rank sends only to the next one."""

from __future__ import annotations

from functools import lru_cache

from distcheck.reference.collectives.schedule import Schedule, Send


def _lap(ranks: int, *, first: int, reduce: bool) -> tuple[tuple[Send, ...], ...]:
    """Rank r starts chunk r + `first` round the ring, then passes on whatever it last received."""
    return tuple(
        tuple(Send(r, (r + 1) % ranks, (r + first - step) % ranks, reduce) for r in range(ranks))
        for step in range(ranks - 1)
    )


@lru_cache(maxsize=32)
def all_gather(ranks: int) -> Schedule:
    """Rank r starts with chunk r. Takes n - 1 rounds."""
    return Schedule(ranks, ranks, _lap(ranks, first=0, reduce=False))


@lru_cache(maxsize=32)
def all_reduce(ranks: int) -> Schedule:
    """One lap leaves rank r with the total of chunk r, and a second shares the totals.

    Takes 2(n - 1) rounds, in which each rank sends 2(n - 1)/n times its buffer. Each total is
    computed once, so all ranks end with the same bits.
    """
    return Schedule(ranks, ranks, _lap(ranks, first=-1, reduce=True) + all_gather(ranks).rounds)


def broadcast(ranks: int, root: int) -> Schedule:
    """The root's whole buffer goes round once. Takes n - 1 rounds."""
    hops = (Send((root + i) % ranks, (root + i + 1) % ranks, 0) for i in range(ranks - 1))
    return Schedule(ranks, 1, tuple((hop,) for hop in hops))
