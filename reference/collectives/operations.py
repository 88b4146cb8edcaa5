"""The collectives on dense arrays, for ranks in one process.

`algorithm` is "auto" for the tuned path, one of `ALGORITHMS`, or a schedule of the caller's own.
Results go into `out`, one array per rank, if it is given.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distcheck.reference.collectives import algorithms, arguments, plans
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.schedule import Schedule, execute
from distcheck.reference.collectives.tuned import direct, short_cut


def all_reduce(
    values: Sequence[ArrayLike],
    op: str = "sum",
    *,
    algorithm: str | Schedule = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives every rank the element-wise `sum`, `mean`, `prod`, `min` or `max` over all ranks.

    Results keep the dtype of the inputs, except that the mean of integers is float64.
    """
    if algorithm == "auto" and (results := short_cut.all_reduce(values, op, out)):
        return results
    return _run(plans.AllReduce(values, op), algorithm, out)


def reduce(
    values: Sequence[ArrayLike],
    op: str = "sum",
    root: int = 0,
    *,
    algorithm: str | Schedule = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives rank `root` the reduction over all ranks, and each other rank its own array."""
    return _run(plans.Reduce(values, op, root), algorithm, out)


def reduce_scatter(
    values: Sequence[ArrayLike],
    op: str = "sum",
    axis: int = 0,
    *,
    algorithm: str | Schedule = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives rank r part r of the reduction, which is cut along `axis` as by `np.array_split`."""
    return _run(plans.ReduceScatter(values, op, axis), algorithm, out)


def broadcast(
    values: Sequence[ArrayLike],
    root: int = 0,
    *,
    algorithm: str | Schedule = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives every rank the array of rank `root`."""
    return _run(plans.Broadcast(values, root), algorithm, out)


def all_gather(
    values: Sequence[ArrayLike],
    axis: int = 0,
    *,
    algorithm: str | Schedule = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives every rank all arrays joined along `axis`, in rank order. Their lengths may differ."""
    return _run(plans.AllGather(values, axis), algorithm, out)


def all_to_all(
    values: Sequence[ArrayLike],
    split_axis: int = 0,
    concat_axis: int = 0,
    *,
    algorithm: str | Schedule = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives rank r part r of every array, joined along `concat_axis` in rank order.

    The arrays are cut along `split_axis` as by `np.array_split`.
    """
    return _run(plans.AllToAll(values, split_axis, concat_axis), algorithm, out)


def permute(
    values: Sequence[ArrayLike],
    pairs: Iterable[tuple[int, int]],
    *,
    algorithm: str | Schedule = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives the target of each (source, target) pair its source's array, and other ranks zeros."""
    return _run(plans.Permute(values, pairs), algorithm, out)


PLANS: dict[Callable[..., Any], Callable[..., plans.Plan]] = {
    all_reduce: plans.AllReduce,
    reduce: plans.Reduce,
    reduce_scatter: plans.ReduceScatter,
    broadcast: plans.Broadcast,
    all_gather: plans.AllGather,
    all_to_all: plans.AllToAll,
    permute: plans.Permute,
}


def plan_of(collective: Callable[..., Any]) -> Callable[..., plans.Plan]:
    if collective not in PLANS:
        raise TypeError(f"{collective!r} is not one of the collectives, such as all_reduce")
    return PLANS[collective]


def choose(plan: plans.Plan, algorithm: str | Schedule) -> Schedule | None:
    """Returns the schedule to run, or None for the tuned path."""
    if not isinstance(algorithm, Schedule) and algorithms.known(algorithm) == "auto":
        return None
    return plan.schedule(algorithm)


def carry_out(plan: plans.Plan, schedule: Schedule | None, out: Sequence[Array]) -> None:
    if schedule is None:
        direct.carry_out(plan, out)
        return
    held = [plan.cut(rank, schedule.chunks) for rank in range(plan.ranks)]
    with np.errstate(all="ignore"):  # Overflow and NaN are results.
        execute(schedule, held, plan.combine)
        for rank, target in enumerate(out):
            plan.join(rank, held[rank], target)


def _run(plan: plans.Plan, algorithm: str | Schedule, out: Sequence[Array] | None) -> list[Array]:
    results = arguments.outputs(out, plan.inputs, [(shape, plan.dtype) for shape in plan.shapes])
    carry_out(plan, choose(plan, algorithm), results)
    return results
