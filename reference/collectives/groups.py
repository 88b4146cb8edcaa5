"""Replica groups: one collective, run separately on each part of the ranks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from distcheck.reference.collectives import arguments, operations
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.schedule import Schedule
from distcheck.reference.collectives.sparse import sparse_all_reduce

T = TypeVar("T")


def in_groups(
    collective: Callable[..., list[T]],
    groups: Iterable[Iterable[int]],
    values: Sequence[Any],
    *args: Any,
    algorithm: str | Schedule = "auto",
    out: Sequence[Array] | None = None,
    **kwargs: Any,
) -> list[T]:
    """Calls `collective` on each group's values, and returns the results in rank order.

    Every rank is in one group. Groups may differ in size, shape and dtype. Within a group, ranks
    count from 0 in the order given, also for `root` and `pairs`.
    """
    members = _partition(groups, arguments.rank_count(len(values)))
    if collective is sparse_all_reduce and out is not None:
        raise TypeError("sparse_all_reduce takes no out: the size of its result is not known")
    results: list[Any] = []
    planned = []
    for group in members:
        with _blaming(group):
            own = [values[rank] for rank in group]
            if collective is sparse_all_reduce:
                results.append(collective(own, *args, algorithm=algorithm, **kwargs))
            else:
                plan = operations.plan_of(collective)(own, *args, **kwargs)
                planned.append((plan, operations.choose(plan, algorithm)))
    if not planned:
        return _by_rank(members, results)
    inputs = _by_rank(members, [plan.inputs for plan, _ in planned])
    kinds = _by_rank(members, [[(s, plan.dtype) for s in plan.shapes] for plan, _ in planned])
    targets: list[Any] = arguments.outputs(out, inputs, kinds)
    for group, (plan, schedule) in zip(members, planned, strict=True):
        operations.carry_out(plan, schedule, [targets[rank] for rank in group])
    return targets


def _partition(groups: Iterable[Iterable[int]], ranks: int) -> list[list[int]]:
    members = []
    for group in groups:
        if not isinstance(group, Iterable):
            raise ValueError(f"each group must be a list of ranks, not {group!r}")
        members.append([arguments.rank("group member", rank, ranks) for rank in group])
    counts = Counter(rank for group in members for rank in group)
    for rank in range(ranks):
        if counts[rank] != 1:
            raise ValueError(f"rank {rank} must be in one group, but is named {counts[rank]} times")
    return members


def _by_rank(members: list[list[int]], by_group: Iterable[Sequence[T]]) -> list[T]:
    found: dict[int, T] = {}
    for group, items in zip(members, by_group, strict=True):
        found.update(zip(group, items, strict=True))
    return [found[rank] for rank in range(len(found))]


@contextmanager
def _blaming(group: list[int]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.args = (f"in the group {group}, counting its ranks from 0: {error}",)
        raise
