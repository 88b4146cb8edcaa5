"""Kernels for one process on each rank. All but those named `right_` have one fault."""

import atexit
import ctypes
import os
import time
from pathlib import Path

import numpy as np

_state = {"broken": False}


def _sum(arrays):
    total = np.array(arrays[0])
    for array in arrays[1:]:
        total += array
    return total


def right_sum(value, comm):
    return _sum(comm.allgather(value))


def right_and_says_goodbye(value, comm):
    atexit.register(Path(f"ended-{comm.rank}").touch)
    return right_sum(value, comm)


def right_gather(value, rank, world_size, comm):
    assert (rank, world_size) == (comm.rank, comm.size) == (int(os.environ["RANK"]), comm.size)
    return np.concatenate(comm.allgather(value))


def right_broadcast(value, comm, size=4096):
    assert size == 4096
    return np.array(comm.bcast(value))


def last_rank_drops_the_first(value, comm):
    return _sum(comm.allgather(value)[comm.rank == comm.size - 1 :])


def in_place(value, comm):
    value[...] = right_sum(value, comm)
    return value


def in_place_on_one_rank(value, comm):
    return in_place(value, comm) if comm.rank else right_sum(value, comm)


def ignores_out(value, comm, out=None):
    return right_sum(value, comm)


def recycles_on_one_rank(value, comm):
    total = right_sum(value, comm)
    kept = _state.setdefault((value.shape, value.dtype), total) if comm.rank else total
    kept[...] = total
    return kept


def raises_on_one_rank(value, comm):
    if comm.rank == 1 and value.shape == (97,):
        raise IndexError("off by one")
    return right_sum(value, comm)


def breaks_down_after_a_refusal(value, comm):
    _state["broken"] |= value.shape == (2,)
    if _state["broken"]:
        raise RuntimeError("aborted")
    return right_sum(value, comm)


def hangs(value, comm):
    with Path("pids").open("a") as pids:
        print(os.getpid(), file=pids)
    if comm.rank == 1:
        time.sleep(1000)
    return right_sum(value, comm)


def crashes_when_empty(value, comm):
    if comm.rank == 1 and not value.size:
        ctypes.string_at(0)
    return right_sum(value, comm)


def needs_more(value, scale):
    return value * scale
