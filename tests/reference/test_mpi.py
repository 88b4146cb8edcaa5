"""The schedules across real processes."""

import os
import sys

import pytest

from distcheck.conformance.processes import mpi

pytestmark = pytest.mark.skipif(
    bool(mpi.lacking()) and not os.environ.get("CI"), reason=mpi.lacking()
)

PROGRAM = """
import numpy as np, pytest
from ml_dtypes import bfloat16
from mpi4py import MPI
from distcheck.reference.collectives import all_reduce, broadcast, over_mpi, sparse_all_reduce

comm = MPI.COMM_WORLD
rank = comm.rank
theirs = comm.isend("not ours", 1 - rank)
large = np.full((300, 1000), rank + 1, bfloat16).T
assert (over_mpi(all_reduce, comm, large, "mean", algorithm="bruck") == 1.5).all()
assert comm.recv() == "not ours"
theirs.wait()
assert over_mpi(all_reduce, comm.Split(rank), rank) == rank
indices, rows = over_mpi(sparse_all_reduce, comm, ([5, rank], [1, 2]))
assert (indices.tolist(), rows.tolist()) == ([0, 1, 5], [2, 2, 2])
for message, collective, arguments in [
    ("shape is", all_reduce, [np.ones(rank + 1)]),
    ("op is sum on rank 0 but max", all_reduce, [1, ["sum", "max"][rank]]),
    ("root is", broadcast, [1, rank]),
    ("root 2 is not", broadcast, [1, 2 * rank]),
    ("collective is", [all_reduce, broadcast][rank], [1]),
    ("indices of rank 1", sparse_all_reduce, [([-rank], [1])]),
]:
    with pytest.raises(ValueError, match=message):
        over_mpi(collective, comm, *arguments)
mine, out = np.ones(3), np.zeros(3)
for message, options in [
    ("algorithm is", {"algorithm": ["auto", "ring"][rank]}),
    ("overlaps an input", {"out": [out, mine][rank]}),
    ("writable float64", {"out": [np.zeros(4), out][rank]}),
]:
    with pytest.raises(ValueError, match=message):
        over_mpi(all_reduce, comm, mine, **options)
assert not out.any()
assert over_mpi(all_reduce, comm, mine, out=out) is out and out.tolist() == [2, 2, 2]
"""

# Slots are used again at once, so a rank that dawdles or hurries must not see another call's data.
BACK_TO_BACK = """
import random, sys, time
import numpy as np
from mpi4py import MPI
from distcheck.reference.collectives import all_reduce, over_mpi
from distcheck.reference.collectives.tuned import blocks, processes, windows

windows.SMALL_BYTES, windows.BLOCK_BYTES = 256, 1024
comm, reduce_block = MPI.COMM_WORLD.Dup(), blocks.reduce_block
dawdling, shared = random.Random(comm.rank), np.random.default_rng(0)

def late(*arguments):
    time.sleep(dawdling.choice([0, 0, 0.002]))
    reduce_block(*arguments)

blocks.reduce_block = late
for _ in range(60):
    size, op = shared.choice([0, 1, 5, 31, 257, 700]), str(shared.choice(["sum", "mean", "max"]))
    dtype = shared.choice(["float16", "float32", "int16", ">f8"])
    values = list(shared.integers(0, 99, (comm.size, size)).astype(dtype))
    got, due = over_mpi(all_reduce, comm, values[comm.rank], op), all_reduce(values, op)[0]
    assert got.dtype == due.dtype and np.array_equal(got, due), (size, op, dtype)
if MPI.get_vendor()[0] == "MPICH":
    assert comm.Get_attr(processes._node_key()).is_all == (sys.argv[1] == "1")
comm.Free()
"""

EVERY_ALGORITHM = """
import itertools
import numpy as np
from mpi4py import MPI
from distcheck.reference import collectives as c

comm = MPI.COMM_WORLD
values = list(np.random.default_rng(0).random((comm.size, 7), "float32"))
calls = [
    (c.all_reduce, ["mean"]), (c.reduce, ["prod", 2]), (c.reduce_scatter, ["max"]),
    (c.broadcast, [1]), (c.all_gather, []), (c.all_to_all, []), (c.permute, [[(0, 2), (2, 1)]]),
]
for algorithm, (collective, arguments) in itertools.product(c.ALGORITHMS, calls):
    got = c.over_mpi(collective, comm, values[comm.rank], *arguments, algorithm=algorithm)
    due = collective(values, *arguments, algorithm=algorithm)[comm.rank]
    assert np.array_equal(got, due), (algorithm, collective)
"""


def test_the_built_ins_are_also_tried_over_mpi(distcheck):
    limits = "--ranks", 3, "--dtype", "int8", "--collective", "broadcast"
    done = distcheck("kernels", *limits, "--json", "distcheck-results.json")
    assert done.code == 0, done.out + done.err
    assert {r["status"] for r in done.run["results"] if r["subject"] == "over_mpi"} == {"pass"}


def test_every_schedule_gives_the_same_bits_across_processes(execute, tmp_path):
    command = [*mpi.launcher(3, tmp_path), sys.executable, "-m", "mpi4py", "-c", EVERY_ALGORITHM]
    done = execute(*command, timeout=120)
    assert done.code == 0, done.out + done.err


def test_a_mistake_on_one_rank_raises_on_all(execute, tmp_path):
    command = [*mpi.launcher(2, tmp_path), sys.executable, "-m", "mpi4py", "-c", PROGRAM]
    done = execute(*command, timeout=120)
    assert done.code == 0, done.out + done.err


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(("ranks", "nodes"), [(2, 1), (3, 1), (3, 2)])
def test_the_tuned_path_is_right_call_after_call(execute, tmp_path, monkeypatch, ranks, nodes):
    monkeypatch.setenv(
        "MPIR_CVAR_NUM_CLIQUES", str(nodes)
    )  # MPICH then takes one host for several.
    program = [sys.executable, "-m", "mpi4py", "-c", BACK_TO_BACK, nodes]
    done = execute(*mpi.launcher(ranks, tmp_path), *program, timeout=120)
    assert done.code == 0, done.out + done.err
