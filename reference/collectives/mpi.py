"""The same plans and schedules, with one rank in each process of an MPI communicator.

Importing this module needs no MPI. Calling it needs mpi4py, the extra `distcheck[mpi]`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from distcheck.reference.collectives import arguments, operations, sparse
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.plans import Chunks
from distcheck.reference.collectives.schedule import Schedule, step
from distcheck.reference.collectives.tuned import processes

T = TypeVar("T")

_USUAL = "ring"
"""The schedule of `auto`: between nodes, and for the collectives that have no tuned path."""


def over_mpi(
    collective: Callable[..., list[T]],
    comm: Any,
    value: Any,
    *args: Any,
    algorithm: str | Schedule = "auto",
    out: Array | None = None,
    **kwargs: Any,
) -> T:
    """Runs `collective` on this process's `value`, and returns this process's result.

    Every process of `comm` must call it. They compare their arguments first, so a mistake on one
    raises on all instead of hanging the others. For replica groups, pass a `comm.Split`.
    """
    result: Any = None
    if collective is operations.all_reduce and algorithm == "auto":
        result = processes.all_reduce(comm, value, out, args, kwargs, _between_nodes)
    else:
        processes.decline(comm)
    if result is None:
        _require_agreement(
            comm, collective=getattr(collective, "__name__", None), algorithm=algorithm
        )
        run: Any = _sparse if collective is sparse.sparse_all_reduce else _dense
        algorithm = _USUAL if algorithm == "auto" else algorithm
        result = run(collective, comm, value, algorithm, out, *args, **kwargs)
    return result  # type: ignore[no-any-return]


def _between_nodes(leaders: Any, value: Array, op: str) -> Array:
    return _dense(operations.all_reduce, leaders, value, _USUAL, None, op)


def _dense(
    collective: Any,
    comm: Any,
    value: Any,
    algorithm: str | Schedule,
    out: Array | None,
    /,
    *args: Any,
    **kwargs: Any,
) -> Array:
    mine = _on_all_or_none(comm, lambda: np.asarray(value))
    # A plan reads only the shapes and dtypes of other ranks' arrays, so these take no memory.
    values = [
        np.broadcast_to(np.zeros((), dtype), shape)
        for shape, dtype in comm.allgather((mine.shape, mine.dtype))
    ]
    values[comm.rank] = mine
    plan = _on_all_or_none(comm, lambda: operations.plan_of(collective)(values, *args, **kwargs))
    _require_agreement(comm, **{k: v for k, v in vars(plan).items() if k != "inputs"})
    schedule = plan.schedule(algorithm)
    shape = plan.shapes[comm.rank]
    result = _on_all_or_none(comm, lambda: arguments.output(out, mine, shape, plan.dtype))
    with np.errstate(all="ignore"):
        held = _execute(comm, schedule, plan.cut(comm.rank, schedule.chunks), plan.combine)
        plan.join(comm.rank, held, result)
    return result


def _sparse(
    _: Any, comm: Any, value: Any, algorithm: str | Schedule, out: None, /, op: str = "sum"
) -> sparse.Sparse:
    mine = _on_all_or_none(comm, lambda: sparse.checked(value, op, comm.rank))
    _require_agreement(comm, op=op)
    if any(comm.allgather(out is not None)):
        raise TypeError("sparse_all_reduce takes no out: the size of its result is not known")
    indices, rows = (_dense(operations.all_gather, comm, part, algorithm, None) for part in mine)
    return sparse.merge(sparse.Sparse(indices, rows), op, comm.size)


def _require_agreement(comm: Any, **settings: object) -> None:
    everyones = comm.allgather(settings)
    for name in sorted(settings, key=lambda name: name != "op"):  # Other settings follow from it.
        arguments.require_equal(name, [theirs[name] for theirs in everyones])


def _on_all_or_none(comm: Any, convert: Callable[[], T]) -> T:
    failure = None
    try:
        converted = convert()
    except (ValueError, TypeError) as error:
        failure = error
    for error_of_one in filter(None, comm.allgather(failure)):
        raise error_of_one
    return converted


def _execute(comm: Any, schedule: Schedule, mine: Chunks, combine: np.ufunc | None) -> Chunks:
    """Does this rank's part. What goes from one rank to another in a round is one message."""
    from mpi4py.util import pkl5  # It sends arrays of any dtype without copying them.

    me = comm.rank
    wire = pkl5.Intracomm(comm.Dup())  # The caller's own messages cannot be taken for these.
    try:
        for sends in schedule.rounds:
            outgoing: dict[int, Chunks] = defaultdict(dict)
            for send in sends:
                if send.source == me != send.target:
                    outgoing[int(send.target)][send.chunk] = mine[send.chunk]
            requests = [wire.isend(chunks, target) for target, chunks in outgoing.items()]
            incoming = [send for send in sends if send.target == me]
            sources = {send.source for send in incoming} - {me}
            held: list[Chunks] = [
                wire.recv(source=r) if r in sources else {} for r in range(comm.size)
            ]
            pkl5.Request.waitall(requests)
            held[me] = mine
            step(incoming, held, combine)
    finally:
        wire.Free()
    return mine
