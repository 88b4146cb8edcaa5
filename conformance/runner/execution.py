"""Executes one case inside a worker, and makes its record."""

from __future__ import annotations

import functools
import importlib
import linecache
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from distcheck.adapters.errors import OutOfStepError
from distcheck.adapters.subjects.subject import Subject
from distcheck.adapters.tf import hooks, modes
from distcheck.adapters.tf.cluster import ClusterAccess, ReferenceCluster
from distcheck.adapters.tf.live import Live
from distcheck.adapters.user_code import frames
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.processes.channel import Channel
from distcheck.conformance.processes.messages import Proceed
from distcheck.conformance.runner import messages, worker_debugger
from distcheck.conformance.runner.messages import Exchanged, RunCase
from distcheck.conformance.suite.kinds import wrong_kind
from distcheck.conformance.suite.packing import pack, unpack
from distcheck.conformance.suite.records import Record
from distcheck.conformance.suite.trial import Trial
from distcheck.reports.suite.model import Raised

_MAX_FRAMES = 6
_MAX_MESSAGE = 4000


class RealCluster(ClusterAccess):
    """Has the controller start and kill the processes that a check asks for."""

    def __init__(self, tf: Any, strategy: Any, channel: Channel) -> None:
        super().__init__(tf, strategy)
        self._channel = channel

    @property
    def shared(self) -> Any:
        return importlib.import_module("distcheck.adapters.shared_variables")

    def client(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Returns `fn(tf, shared, *args)` from a new client, which has ended by then."""
        call = messages.CallInClient(function=Address.of(fn), args=list(args))
        return self._channel.ask(call, messages.Returned).value

    def restart_worker(self, index: int) -> None:
        """Kills the server of a worker, and starts another in its place."""
        self._channel.ask(messages.RestartServer(task=("worker", index)), Proceed)

    def lose_last_worker(self) -> bool:
        """All workers call it. It kills the last, and returns True on the others."""
        return bool(self._channel.ask(messages.LoseLastWorker(), Exchanged).values)


def execute(
    live: Live, subject: Subject, case: RunCase, rank: int = 0, channel: Channel | None = None
) -> list[Record]:
    """Returns the record of each rank that lives in this process."""
    check: Callable[[Trial], None] = functools.partial(case.check.load(), **case.parameters)
    if channel and case.debug is not None:
        check = worker_debugger.stopping_at_failure(check, case.debug, channel)
    if not subject.real:
        return _on_the_reference(live, subject.workers, check, case.mode)
    assert channel
    live.tf.debugging.disable_traceback_filtering()  # It would drop the frame of a stub.

    def exchange(mine: Any) -> list[Any]:
        everyone = channel.ask(messages.Exchange(value=pack(mine)), Exchanged).values
        if everyone is None:
            raise OutOfStepError("another worker has left the check")
        return [mine if i == rank else unpack(theirs) for i, theirs in enumerate(everyone)]

    executor = modes.EXECUTORS[case.mode](live.tf, live.session_target)
    t = Trial(live.strategy, executor, case.mode, rank, subject.workers)
    t.cluster = RealCluster(live.tf, live.strategy, channel)
    if subject.workers > 1:
        t.exchange = exchange
    return [_record(check, t, executor)]


def _on_the_reference(
    live: Live, workers: int, check: Callable[[Trial], None], mode: str
) -> list[Record]:
    from distcheck.reference.strategies.multi_worker import Cluster, MultiWorkerMirroredStrategy

    network, side_channel = Cluster(workers), Cluster(workers)

    def one_rank(rank: int) -> Record:
        strategy = MultiWorkerMirroredStrategy(network, rank) if workers > 1 else live.strategy
        executor = modes.Eager(live.tf)
        t = Trial(strategy, executor, mode, rank, workers)
        t.cluster = ReferenceCluster(live.tf, strategy)
        t.exchange = functools.partial(side_channel.meet, rank, "an exchange")
        try:
            return _record(check, t, executor)
        finally:
            network.leave(rank)
            side_channel.leave(rank)

    if workers == 1:
        return [one_rank(0)]
    with ThreadPoolExecutor(workers) as threads:
        return list(threads.map(one_rank, range(workers)))


def _record(check: Callable[[Trial], None], t: Trial, executor: modes.Eager) -> Record:
    try:
        with executor.case():
            check(t)
    except BaseException as error:
        lines = [
            f"{Path(*Path(frame.file).parts[-2:])}:{frame.line}: "
            + linecache.getline(frame.file, frame.line).strip()
            for frame in frames.trail(frames.of_error(error))[-_MAX_FRAMES:]
        ]
        message = str(error).strip()[:_MAX_MESSAGE]
        raised = Raised(type=type(error).__name__, message=message, frames=lines)
        missing_attribute = None
        if isinstance(error, AttributeError):
            raised.meaning, missing_attribute = _wrong_kind(error, t), error.name
        hook = hooks.missing_behind(error, t.tf, t.strategy)
        return Record(
            t.observations,
            raised,
            replace_worker=True,
            missing_attribute=missing_attribute,
            is_out_of_step=isinstance(error, OutOfStepError),
            missing_hooks=(hook,) if hook else (),
        )
    return Record(
        t.observations, replace_worker=t.replace_worker, missing_hooks=tuple(t.missing_hooks)
    )


def _wrong_kind(error: AttributeError, t: Trial) -> str:
    """Explains an error that our own line got from a value which the strategy had handed it."""
    stack = zip(traceback.walk_tb(error.__traceback__), frames.of_error(error), strict=True)
    asker = [location for (frame, _), location in stack if not hooks.serves_a_lookup(frame)][-1]
    of_the_strategy = error.obj is t.strategy or error.obj is getattr(t.strategy, "extended", t)
    if (
        error.name
        and frames.is_in(asker.file, frames.OUR_CHECKS, "distcheck.conformance.suite")
        and not of_the_strategy
    ):
        return wrong_kind(error.obj, error.name)
    return ""
