"""In the controller: has each all-reduce timed in a process of its own, one after the other."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from distcheck.adapters.errors import CannotRun, ProcessLost, suggest
from distcheck.adapters.message import Message
from distcheck.conformance.bench import timing
from distcheck.conformance.bench.messages import Environment, TimeAllReduce, Timed
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.children import STARTUP_SECONDS, Children
from distcheck.conformance.processes.messages import Done, Proceed
from distcheck.conformance.processes.supervisor import Supervisor
from distcheck.reference.collectives import ALGORITHMS
from distcheck.reports.bench.model import MPI, OURS, TENSORFLOW, Bench, size_text

_BUFFERS_PER_RANK = 4  # An input, an output, and room for a schedule's or TensorFlow's own.


def plan(bench: Bench, max_size: int, algorithms: list[str]) -> TimeAllReduce:
    algorithms = [name for name in algorithms if name != "auto"]
    for name in {*algorithms} - {*ALGORITHMS}:
        hint = suggest(name, ALGORITHMS) or f" Choose from {', '.join(ALGORITHMS)}."
        raise CannotRun(f"unknown algorithm {name}.{hint}")
    largest, ranks = max_size // 4 * 4, max(bench.ranks, bench.processes)
    needed = _BUFFERS_PER_RANK * ranks * largest
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise CannotRun(
            f"{ranks} ranks of {size_text(largest)} need about {size_text(needed)}, which is more "
            "than this machine has: lower --ranks or --max-size"
        )
    sizes = [size for size in (1024 * 4**k for k in range(11)) if size < largest] + [largest]
    return TimeAllReduce(ranks=bench.ranks, sizes=sizes, algorithms=algorithms)


def measure(
    bench: Bench, request: TimeAllReduce, launchers: Sequence[str], tell: Callable[[str], None]
) -> None:
    """Fills `bench` in. Another library that cannot even start is left out, with the reason."""
    has_tensorflow = importlib.util.find_spec("tensorflow") is not None
    lacking = {TENSORFLOW: "" if has_tensorflow else "it is not installed"}
    lacking[MPI] = "" if launchers else mpi.lacking()
    bench.skipped = {name: f"{reason}." for name, reason in lacking.items() if reason}
    apart = request.model_copy(update={"side": MPI, "ranks": bench.processes})
    runs = {OURS: (request, ""), TENSORFLOW: (request.model_copy(update={"side": TENSORFLOW}), "")}
    runs |= {launcher: (apart, launcher) for launcher in launchers} or {MPI: (apart, mpi.LAUNCHER)}
    for name in [name for name in runs if name not in bench.skipped]:
        tell(f"Starting {name}")
        is_needed = name == OURS or name in launchers
        try:
            for message in _run(*runs[name]):
                is_needed = True
                if isinstance(message, Environment):
                    _add_facts(bench, message.facts)
                if isinstance(message, Timed):
                    bench.timings.append(message.timing)
                    tell(f"Timed {message.timing.label} at {size_text(message.timing.size)}")
        except CannotRun as error:
            if is_needed:
                raise CannotRun(f"while timing {name}: {error}") from None
            bench.skipped = bench.skipped | {name: str(error)}
    bench.complete = True


def _run(request: TimeAllReduce, launcher: str) -> Iterator[Message]:
    """Yields the messages of a child, or of the first rank if `launcher` starts several."""
    with (
        closing(Supervisor()) as supervisor,
        closing(Children(supervisor, timing.serve)) as children,
    ):
        log_offset = 0
        try:
            if launcher:
                command = mpi.launcher(request.ranks, supervisor.folder, launcher)
                ranks = children.start(request.ranks, command)
            else:
                ranks = children.start(1)
            for rank in ranks:
                rank.channel.send(request)
            while True:
                message = children.receive_from_each(ranks, Message, STARTUP_SECONDS)[0]
                log_offset = children.log_size()
                yield message
                for rank in ranks:
                    rank.channel.send(Proceed())
                if isinstance(message, Done):
                    children.wait_for_exit()  # Ranks that are killed leave shared memory behind.
                    return
        except ProcessLost as lost:
            lines = dict.fromkeys(children.log(log_offset).splitlines())  # Ranks repeat each other.
            raise CannotRun("\n".join(filter(None, [str(lost), *lines]))) from None


def _add_facts(bench: Bench, facts: dict[str, str]) -> None:
    for name, value in facts.items():
        earlier = bench.environment.get(name, "")
        if value in earlier:
            raise CannotRun(f"an earlier launcher has brought {value} too")
        bench.environment = bench.environment | {name: f"{earlier}, {value}" if earlier else value}
