"""In the child: times one side of `distcheck bench`, and counts its wrong elements."""

from __future__ import annotations

import functools
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distcheck.adapters.message import Message
from distcheck.adapters.tf.collective_op import CollectiveOp
from distcheck.conformance.bench.messages import Environment, TimeAllReduce, Timed
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.channel import Channel
from distcheck.conformance.processes.messages import Done, Proceed
from distcheck.reference.collectives import all_reduce, over_mpi
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.tuned import threads
from distcheck.reports.bench.model import COPY, MPI, OURS, OVER_MPI, TENSORFLOW, Timing

Call = Callable[[], object]

_SECONDS_PER_SIZE = 0.4
_TURNS = 5
_FEWEST_CALLS, _MOST_CALLS = 2, 400
"""In one turn."""
_PERIOD = 8191  # A prime, so that no chunk or block looks like another.


def serve(channel: Channel) -> None:
    """The child's entry point. It waits after each message, so as not to time a busy machine."""
    request = channel.receive(TimeAllReduce)
    side = {OURS: ours, TENSORFLOW: tensorflow, MPI: processes}[request.side]
    for message in side(request):
        channel.ask(message, Proceed)
    channel.ask(Done(), Proceed)


def ours(request: TimeAllReduce) -> Iterator[Message]:
    ranks, algorithms = request.ranks, request.algorithms
    about = {"python": platform.python_version(), "numpy": np.__version__}
    yield Environment(facts=about | {"machine": platform.machine(), "cores": str(threads.cores())})
    for size in request.sizes:
        values = [_input(rank, size) for rank in range(ranks)]
        total = [_total(ranks, size)] * ranks
        out = [np.empty_like(value) for value in values]
        calls: dict[str, Call] = {
            name: functools.partial(all_reduce, values, algorithm=algorithm, out=out)
            for name, algorithm in ({OURS: "auto"} | {a: a for a in algorithms}).items()
        }
        # The fastest copy counts: threads slow a small one down, and speed a large one up.
        counts = {1, threads.count_for(size * ranks), threads.available()}
        copies = {f"{COPY} on {count}": _copier(values, out, count) for count in counts}
        times = _race(calls | copies)
        for name, call in calls.items():
            yield _row(name, size, times[name], _wrong(call, out, total))
        best = min(copies, key=lambda name: statistics.median(times[name]))
        yield _row(COPY, size, times[best], _wrong(copies[best], out, values))


def tensorflow(request: TimeAllReduce) -> Iterator[Message]:
    ranks = request.ranks
    op = CollectiveOp(ranks)
    yield Environment(facts={"tensorflow": op.version})
    for size in request.sizes:
        call, total = op.prepare([_input(rank, size) for rank in range(ranks)]), _total(ranks, size)
        wrong = sum(int(np.count_nonzero(np.asarray(got) != total)) for got in call())
        yield _row(TENSORFLOW, size, _race({TENSORFLOW: call})[TENSORFLOW], wrong)


def processes(request: TimeAllReduce) -> Iterator[Message]:
    comm, library = mpi.world(request.ranks), mpi.library()
    yield Environment(facts={"mpi": library})
    for size in request.sizes:
        mine, total = _input(comm.rank, size), _total(comm.size, size)
        out = np.empty_like(mine)
        calls: dict[str, Call] = {
            OVER_MPI: functools.partial(over_mpi, all_reduce, comm, mine, out=out),
            MPI: functools.partial(comm.Allreduce, mine, out),
        }
        # Ranks start each call together, and it is over when the slowest has its result.
        raced = _race(calls, before=comm.Barrier, agree=lambda x: np.max(comm.allgather(x), 0))
        for name, times in raced.items():
            wrong = comm.allreduce(_wrong(calls[name], [out], [total]))
            yield _row(name, size, times, wrong, library)


def _input(rank: int, size: int) -> Array:
    return np.resize(_pattern(rank), size // 4)


def _total(ranks: int, size: int) -> Array:
    return np.resize(np.sum([_pattern(rank) for rank in range(ranks)], 0), size // 4)


def _pattern(rank: int) -> Array:
    """Small whole numbers, whose sum is exact in float32 in any order."""
    return np.random.default_rng(rank).integers(1, 1000, _PERIOD).astype("float32")


def _copier(values: Sequence[Array], out: Sequence[Array], count: int) -> Call:
    """Copies each input to its output. Each of `count` threads takes one stretch of every array."""

    def copy(pairs: Sequence[tuple[Array, Array]]) -> None:
        for target, value in pairs:
            np.copyto(target, value)

    pieces = [
        zip(np.array_split(t, count), np.array_split(v, count), strict=True)
        for t, v in zip(out, values, strict=True)
    ]
    shares = list(zip(*pieces, strict=True))
    if count == 1:
        return functools.partial(copy, shares[0])
    return functools.partial(threads.share_out, copy, shares, count)


def _race(
    calls: Mapping[str, Call],
    before: Call = lambda: None,
    agree: Callable[[Any], Any] = lambda seconds: seconds,
) -> dict[str, list[float]]:
    """The seconds of several calls of each. They take turns, so that a busy moment hits all."""

    def once(call: Call) -> float:
        before()
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_TURNS):
        for name, call in calls.items():
            start = time.perf_counter()
            once(call)  # It warms up, and tells how many calls there is time for.
            count = int(_SECONDS_PER_SIZE / _TURNS / agree(time.perf_counter() - start))
            times[name] += list(
                agree([once(call) for _ in range(min(max(count, _FEWEST_CALLS), _MOST_CALLS))])
            )
    return times


def _wrong(call: Call, out: Sequence[Array], expected: Sequence[Array]) -> int:
    for array in out:
        array.fill(np.nan)
    call()
    return sum(int(np.count_nonzero(a != b)) for a, b in zip(out, expected, strict=True))


def _row(name: str, size: int, times: list[float], wrong: int, library: str = "") -> Message:
    low, median, high = statistics.quantiles(times, method="inclusive")
    return Timed(timing=Timing(name, size, median, (low, high), len(times), wrong, library))
