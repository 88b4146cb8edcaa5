"""The all-reduce of `over_mpi`: the ranks compare their arguments, and meet in `windows`."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from distcheck.reference.collectives import arguments
from distcheck.reference.collectives.arguments import Array, DType, Shape
from distcheck.reference.collectives.arithmetic import Arithmetic, arithmetic
from distcheck.reference.collectives.tuned import windows

BetweenNodes = Callable[[Any, Array, str], Array]
"""An all-reduce that needs no shared memory. It takes a communicator, an array and an op."""

_NOT_TUNED = bytes(16)


@np.errstate(all="ignore")  # Overflow and NaN are results.
def all_reduce(
    comm: Any,
    value: Any,
    out: Array | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    between: BetweenNodes,
) -> Array | None:
    """Returns None on all ranks unless all have the same arguments, and those are right."""
    try:
        mine = np.asarray(value)
        how, signature = _signature(mine.shape, mine.dtype, *args, **kwargs)
        result = arguments.output(out, mine, mine.shape, how.result)
    except (ValueError, TypeError):
        decline(comm)
        return None
    flat, node = mine.ravel(), comm.Get_attr(_node_key())
    # The comparison of the signatures is also the barrier behind a small array.
    offered = node.offer(flat, how.result) if node and node.is_all else None
    if not _all_have(comm, signature):
        return None
    if not node:
        comm.Set_attr(_node_key(), node := windows.Node(comm))
    if not node.is_all:
        result[...] = _across_nodes(node, flat, how, comm.size, between).reshape(mine.shape)
    elif result.flags.c_contiguous:
        node.reduce(flat, result.ravel(), how, offered)
    else:
        node.reduce(flat, total := np.empty(len(flat), how.result), how, offered)
        result[...] = total.reshape(mine.shape)
    return result


def decline(comm: Any) -> None:
    """Tells any rank that waits in `all_reduce` that this one has been called otherwise."""
    _all_have(comm, _NOT_TUNED)


@functools.lru_cache(maxsize=1024)
def _signature(shape: Shape, dtype: DType, op: str = "sum") -> tuple[Arithmetic, bytes]:
    text = repr((shape, dtype.name, dtype.str, str(op)))
    return arithmetic(op, dtype), hashlib.sha256(text.encode()).digest()[: len(_NOT_TUNED)]


def _all_have(comm: Any, signature: bytes) -> bool:
    """Every call begins with this, whatever its collective, so that none is left waiting."""
    expected: bytes = signature * comm.size
    comm.Allgather(signature, everyones := bytearray(expected))
    return everyones == expected


@functools.cache
def _node_key() -> int:
    """Under it a communicator keeps its node, until it is freed."""
    from mpi4py import MPI

    return int(MPI.Comm.Create_keyval(delete_fn=lambda comm, key, node: node.free()))


def _across_nodes(
    node: windows.Node, flat: Array, how: Arithmetic, ranks: int, between: BetweenNodes
) -> Array:
    """Each node reduces its own, their first ranks run a schedule, and each tells its node."""
    op, partial = "sum" if how.is_mean else how.op, how.partial.newbyteorder("=")
    total = np.empty(len(flat), partial)
    node.reduce(flat.astype(partial, copy=False), total, arithmetic(op, partial), None)
    if node.leaders:
        total = between(node.leaders, total, op)
    node.comm.Bcast(total.view(np.uint8))
    return np.divide(total, ranks, dtype=partial.type) if how.is_mean else total
