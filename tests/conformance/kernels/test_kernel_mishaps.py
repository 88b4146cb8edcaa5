"""A crash or hang of a correct kernel's process is no verdict, unless it comes back."""

import pytest
from helpers import refused

from distcheck.conformance.processes import mpi

KERNELS = """
import os, signal, time
from distcheck.reference.collectives import all_reduce

def once():
    if not os.path.exists("marker"):
        open("marker", "w")
        {}

def in_one_process(values):
    if len(values) == 3:
        once()
    return all_reduce(values)

def on_each_rank(value, comm):
    if comm.rank == 1:
        once()
    return all_reduce(comm.allgather(value))[0]
"""
ONE_PROCESS = ("k.py:in_one_process", "--ranks", "2,3")
EACH_RANK = (
    "k.py:on_each_rank",
    "--ranks",
    2,
    "-k",
    "kernel.ranks",
    "--launcher",
    "mpiexec -n {n}",
)
needs_mpi = pytest.mark.skipif(bool(mpi.lacking()), reason=mpi.lacking())


@pytest.fixture
def check(distcheck, tmp_path):
    def call(mishap, words):
        (tmp_path / "k.py").write_text(KERNELS.format(mishap))
        done = distcheck("kernels", *words, "--dtype", "float32", "--timeout", 3)
        assert (tmp_path / "marker").exists()
        return done

    return call


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize("words", [ONE_PROCESS, pytest.param(EACH_RANK, marks=needs_mpi)])
def test_after_a_kill_the_work_is_done_again(check, words):
    done = check("os.kill(os.getpid(), signal.SIGKILL)", words)
    assert done.code == 0, done.out + done.err


@pytest.mark.thorough
@pytest.mark.parametrize("words", [ONE_PROCESS, pytest.param(EACH_RANK, marks=needs_mpi)])
@pytest.mark.parametrize("mishap", ["os.abort()", "time.sleep(100)"])
def test_any_other_loss_is_named(check, mishap, words):
    refused(check(mishap, words), "did not come back")
