"""MPI's collectives, through mpi4py. It takes only contiguous arrays, so each gets a copy."""

from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

Array = NDArray[Any]
comm = MPI.COMM_WORLD
OPS = {"sum": MPI.SUM, "prod": MPI.PROD, "min": MPI.MIN, "max": MPI.MAX}


def start() -> tuple[str, str]:
    name, version = MPI.get_vendor()
    return name, ".".join(map(str, version))


def all_reduce(value: Array, op: str) -> Array:
    result = np.empty_like(value, order="C")
    comm.Allreduce(value.copy(), result, OPS[op])
    return result


def reduce(value: Array, op: str, root: int) -> Array:
    result = np.empty_like(value, order="C")
    comm.Reduce(value.copy(), result, OPS[op], root)
    return result


def reduce_scatter(value: Array, op: str) -> Array:
    parts = np.array_split(value, comm.size)
    result: Array = np.empty_like(parts[comm.rank], order="C")
    comm.Reduce_scatter(value.copy(), result, [part.size for part in parts], OPS[op])
    return result


def broadcast(value: Array, root: int) -> Array:
    comm.Bcast(result := value.copy(), root)
    return result


def all_gather(value: Array) -> Array:
    result = np.empty((comm.allreduce(len(value)), *value.shape[1:]), value.dtype)
    comm.Allgatherv(value.copy(), [result, comm.allgather(value.size)])
    return result


def all_to_all(value: Array) -> Array:
    parts = np.array_split(value, comm.size)
    mine = parts[comm.rank]
    result = np.empty((comm.size * len(mine), *value.shape[1:]), value.dtype)
    comm.Alltoallv([value.copy(), [part.size for part in parts]], [result, [mine.size] * comm.size])
    return result
