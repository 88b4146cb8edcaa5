"""In each MPI rank: runs every schedule across the processes, beside MPI's own collective."""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from distcheck.adapters.errors import KernelFault
from distcheck.adapters.message import Message
from distcheck.conformance.kernels.cases import KernelCase, perform
from distcheck.conformance.kernels.samples import Sample
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.messages import CheckKernel, Heading
from distcheck.reference import collectives
from distcheck.reference.collectives import ALGORITHMS, error_bound, over_mpi, within
from distcheck.reference.collectives.arguments import Array

_ROWS = 7  # For each rank. MPI's all-to-all needs equal parts.
_REDUCTIONS = [("sum", "float32"), ("prod", "complex128"), ("min", "int64"), ("max", "float64")]


def check(request: CheckKernel) -> Iterator[Message]:
    (ranks,) = request.counts
    comm = mpi.world(ranks)
    yield Heading(text=f"{ranks} processes, against the collectives of {mpi.library()}")
    for index, algorithm in enumerate(ALGORITHMS):
        # Each pairing of collective and algorithm takes one op and dtype, the next in turn.
        turns = itertools.islice(itertools.cycle(_REDUCTIONS), index, None)
        cases = [
            KernelCase(
                algorithm,
                f"{name}, {dtype}",
                functools.partial(_compare, comm, algorithm, name, op, dtype),
            )
            for name, (op, dtype) in zip(_THEIRS, turns, strict=False)
        ]
        yield from perform(cases, request.timeout)


def _compare(comm: Any, algorithm: str, name: str, op: str, dtype: str) -> None:
    columns, index = Sample(comm.size, (comm.size * _ROWS,), dtype, op).draw()
    values = [row[index] for row in columns]
    if name == "all_gather":
        values = [value[rank:] for rank, value in enumerate(values)]
    last = comm.size - 1
    arguments = {
        "all_reduce": (op,),
        "reduce": (op, last),
        "reduce_scatter": (op,),
        "broadcast": (last,),
        "permute": ([(rank, (rank + 1) % comm.size) for rank in range(comm.size)],),
    }.get(name, ())
    collective, mine = getattr(collectives, name), values[comm.rank]
    ours = over_mpi(collective, comm, mine, *arguments, algorithm=algorithm)
    theirs = mine.copy() if name in ("reduce", "broadcast") else np.zeros_like(ours)
    _THEIRS[name](comm, mine, theirs, getattr(importlib.import_module("mpi4py.MPI"), op.upper()))
    # Each is within the bound of the exact result, so they are within twice that of each other.
    bound = 2 * error_bound(values, op) if op in arguments else np.zeros(())
    if name == "reduce_scatter":
        bound = np.array_split(bound, comm.size)[comm.rank]
    local = collective(values, *arguments, algorithm=algorithm)[comm.rank]
    faults = [
        (f"rank {comm.rank} differs from {other}", str(expected), str(ours))
        for other, expected, right in [
            ("MPI's own collective", theirs, within(ours, theirs, bound).all()),
            ("the same schedule in one process", local, np.array_equal(ours, local)),
        ]
        if not right
    ]
    for what, expected, got in itertools.chain(*comm.allgather(faults)):
        raise KernelFault(what, expected=expected, got=got)


def _all_gather(comm: Any, mine: Array, out: Array, op: Any) -> None:
    comm.Allgatherv(mine, [out, comm.allgather(mine.size)])


def _shift(comm: Any, mine: Array, out: Array, op: Any) -> None:
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    comm.Sendrecv(mine, after, recvbuf=out, source=before)


_THEIRS: dict[str, Callable[[Any, Array, Array, Any], None]] = {
    "all_reduce": lambda comm, mine, out, op: comm.Allreduce(mine, out, op),
    "reduce": lambda comm, mine, out, op: comm.Reduce(mine, out, op, comm.size - 1),
    "reduce_scatter": lambda comm, mine, out, op: comm.Reduce_scatter_block(mine, out, op),
    "broadcast": lambda comm, mine, out, op: comm.Bcast(out, comm.size - 1),
    "all_gather": _all_gather,
    "all_to_all": lambda comm, mine, out, op: comm.Alltoall(mine, out),
    "permute": _shift,
}
