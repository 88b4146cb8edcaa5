"""In the worker: proves a user's schedule, or one of a built-in algorithm."""

from __future__ import annotations

import functools
import gc
import io
from collections.abc import Callable
from typing import Any

from distcheck.conformance.kernels.faults import KernelFault
from distcheck.conformance.kernels.tasks import MOST_RANKS, RANKS, Task
from distcheck.reference.collectives import (
    Proof,
    Schedule,
    ScheduleError,
    count_cost,
    predict_cost,
    schedule_for,
    verify,
)
from distcheck.reference.msccl import proving, reading, writing


def _prove(build: Callable[..., Any], task: Task, **options: Any) -> tuple[Schedule, Proof]:
    gc.disable()  # Millions of sends are slow to search through, and form no cycles.
    try:
        try:
            schedule = build(task.ranks, **options)
        except BaseException as error:
            raise KernelFault.of(error) from error
        if not isinstance(schedule, Schedule):
            raise KernelFault(f"it returned {type(schedule).__name__}, not a Schedule")
        if schedule.ranks != task.ranks:
            raise KernelFault(f"it returned a schedule for {schedule.ranks!r} ranks")
        return schedule, verify(schedule, task.collective, **options)
    except ScheduleError as error:
        raise KernelFault(str(error), "wrong schedule") from None
    finally:
        gc.enable()


def of_a_user(build: Callable[..., Any], task: Task) -> str:
    """Returns a remark on a schedule that is right."""
    options = {} if task.root is None else {"root": task.root}
    schedule, proof = _prove(build, task, **options)
    if not proof.same_order:
        return "Ranks add up a chunk in different orders, so their floats can differ."
    if task.ranks not in (8, RANKS[-1], MOST_RANKS) or task.root:
        return ""
    cost = count_cost(schedule)
    return (
        f"It takes {cost.rounds:,} rounds, with {float(cost.volume):.4g} buffers through the "
        f"busiest links, and its reduction depth is {proof.depth}."
    )


def of_an_algorithm(algorithm: str, task: Task) -> None:
    ranks, collective = task.ranks, task.collective
    build = functools.partial(schedule_for, algorithm, collective=collective)
    if task.clause == "written":
        text = writing.to_xml(build(ranks), collective, algorithm)
        for fault in proving.prove(reading.read(io.BytesIO(text.encode()))).faults.values():
            raise KernelFault(fault.text, fault.cause)
        return
    pairs = [(target * target % ranks, target) for target in range(ranks)]
    schedule, proof = _prove(build, task, root=ranks // 3, pairs=pairs)
    if not proof.same_order:
        raise KernelFault("ranks add up a chunk in different orders")
    if collective in ("reduce", "broadcast"):  # The formulas are for the root 0.
        schedule = build(ranks)
    if collective != "permute":
        stated, counted = predict_cost(algorithm, ranks, collective), count_cost(schedule)
        if stated != counted:
            raise KernelFault("the cost model is wrong", expected=str(counted), got=str(stated))
