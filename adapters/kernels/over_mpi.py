"""distcheck's own collectives over MPI, with the tuned all-reduce."""

from importlib import metadata
from typing import Any

from mpi4py import MPI
from numpy.typing import NDArray

from distcheck.reference import collectives as c

Array = NDArray[Any]
comm = MPI.COMM_WORLD


def start() -> tuple[str, str]:
    return "distcheck", f"{metadata.version('distcheck')} on {MPI.get_vendor()[0]}"


def all_reduce(value: Array, op: str, out: Array | None = None) -> Array:
    return c.over_mpi(c.all_reduce, comm, value, op, out=out)


def reduce(value: Array, op: str, root: int, out: Array | None = None) -> Array:
    return c.over_mpi(c.reduce, comm, value, op, root, out=out if comm.rank == root else None)


def reduce_scatter(value: Array, op: str, out: Array | None = None) -> Array:
    return c.over_mpi(c.reduce_scatter, comm, value, op, out=out)


def broadcast(value: Array, root: int, out: Array | None = None) -> Array:
    return c.over_mpi(c.broadcast, comm, value, root, out=out)


def all_gather(value: Array, out: Array | None = None) -> Array:
    return c.over_mpi(c.all_gather, comm, value, out=out)


def all_to_all(value: Array, out: Array | None = None) -> Array:
    return c.over_mpi(c.all_to_all, comm, value, out=out)
