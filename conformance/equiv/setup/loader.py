"""The steps from which a set-up is made: load a side, read its data, and warm it up."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from distcheck.adapters.probe.protocol import (
    DataRead,
    Ended,
    LoadProgram,
    ReadData,
    Stage,
    WarmedUp,
    WarmUp,
)
from distcheck.conformance.equiv.no_verdict import NoVerdict
from distcheck.conformance.equiv.request import LIMIT, TIMEOUT, Request
from distcheck.conformance.equiv.setup import variables
from distcheck.conformance.equiv.setup.batches import Batch, Stream
from distcheck.conformance.equiv.setup.launcher import Launcher, Launchers
from distcheck.conformance.equiv.setup.shardings import AS_READ
from distcheck.conformance.equiv.setup.side import Side, SideFailed
from distcheck.conformance.equiv.setup.sides import LoadedSides, Sides
from distcheck.conformance.equiv.setup.variables import WarmSide
from distcheck.conformance.equiv.setup.worker_side import WorkerSide

_READING_SECONDS = 10.0
_OUTSIDE_THE_SCOPE = (
    "The script makes a strategy but builds its model outside the scope, so it really trains on "
    "one device. It was checked as if all of it were inside."
)


def find_stage(launchers: Launchers, request: Request, number: int) -> Loader | Ended:
    """Runs the program without a strategy, until it comes to stage `number` or ends.

    It runs before the subject, and not beside it, since the program may have to download its data.
    """
    load = launchers.baseline.baseline_load(number)
    side, reply = launchers.baseline.load(load)
    return reply if isinstance(reply, Ended) else Loader(launchers, request, load, side, reply)


class Loader:
    """The owner of one stage's worker processes, which loads them and replaces them."""

    def __init__(
        self,
        launchers: Launchers,
        request: Request,
        load: LoadProgram,
        baseline: WorkerSide,
        stage: Stage,
    ) -> None:
        self.launchers, self.request, self.stage = launchers, request, stage
        self.load = load
        """The request with which a baseline is loaded. The subject's is derived from it."""
        self.baseline = baseline
        self.baseline_streams: dict[str, Stream] = {}
        self.subject_streams: dict[str, Stream] = {}
        self._subject: Side | None = None
        self._whole_script_in_scope = False
        self._notes: list[str] = []
        self._tracing_failure: SideFailed | None = None

    def loaded_sides(self) -> LoadedSides:
        """Until the subject has been tried, the baseline stands in its place."""
        return LoadedSides(
            subject=self._subject or self.baseline,
            baseline=self.baseline,
            subject_name=self.request.subject.name,
            description=self.launchers.subject.description,
            stage=self.stage,
            baseline_streams=self.baseline_streams,
            subject_streams=self.subject_streams,
            restarter=self,
            synchronised=self.load.synchronise,
            notes=tuple(self._notes),
        )

    def matched_sides(self, baseline: WarmSide, subject: WarmSide) -> Sides:
        """Both sides will start from the subject's initial values."""
        if failure := self._tracing_failure:
            self._notes.append(f"The step ran eagerly, as tf.function cannot trace it: {failure}")
        variables.keep_settings_apart(baseline, subject)
        unmatched = variables.unmatched(baseline, subject)
        baseline.initial_values.remove()
        return Sides(
            **vars(self.loaded_sides()),
            variables=variables.shared(baseline, subject),
            unmatched_variables=unmatched,
            initial_state=subject.initial_values,
        )

    # Loading.

    def change_load(self, **changes: Any) -> None:
        """Has effect on the sides that are loaded from now on."""
        self.load = self.load.model_copy(update=changes)

    def fall_back_to_eager(self, failure: SideFailed) -> bool:
        """Switches tracing off if that may end the failure, and says whether it has done so."""
        if not self.stage.may_be_eager or self.load.eager or failure.lost:
            return False
        self.change_load(eager=True)
        self._tracing_failure = failure
        return True

    def reload_baseline(self) -> None:
        self.launchers.baseline.end(self.baseline)
        self.baseline = self._new_baseline()
        self.read(self.baseline, limit=1)

    def load_subject(self, launcher: Launcher) -> WorkerSide:
        """Loads the program under the strategy, with all of a script in the scope if need be."""
        makes_a_strategy = bool(self.baseline.observed.strategies)
        self._whole_script_in_scope = self.request.is_script and (
            self.stage.wrapped_in_run or not makes_a_strategy or self.request.whole_script_in_scope
        )
        try:
            subject, in_scope = self.reload_subject(launcher)
            if not in_scope and not self._whole_script_in_scope:
                self._notes.append(_OUTSIDE_THE_SCOPE)
                self._whole_script_in_scope = True
                subject, in_scope = self.reload_subject(launcher)
        except SideFailed as failure:
            if failure.is_the_subjects:
                self._require_a_second_run_to_work()
            raise
        if not in_scope:
            raise NoVerdict(
                "unsupported",
                "its model is built in another thread or graph, which the strategy's scope does "
                f"not reach (at {self.stage.location})",
            )
        return subject

    def reload_subject(self, launcher: Launcher) -> tuple[WorkerSide, bool]:
        """Returns the new side, and whether its model was built in the strategy's scope."""
        launcher.end(self._subject)
        try:
            subject, reply = launcher.load(self._subject_load())
        except SideFailed as failure:
            self._subject = failure.side
            raise
        self._subject = subject
        return subject, self._require_the_stage(reply).in_scope

    def take_as_baseline(self, subject: WorkerSide) -> None:
        """Lets a side that runs under the strategy take the place of the baseline."""
        self.launchers.baseline.end(self.baseline)
        subject.is_baseline = True
        self.baseline, self.load = subject, self._subject_load()
        self._subject = None

    def _subject_load(self) -> LoadProgram:
        changes = {
            "baseline": False,
            "whole_script_in_scope": self._whole_script_in_scope,
            "loop_start": self.stage.loop_start,
            "wrap_in_run": self.stage.wrapped_in_run,
        }
        return self.load.model_copy(update=changes)

    def _new_baseline(self) -> WorkerSide:
        side, reply = self.launchers.baseline.load(self.load)
        self._require_the_stage(reply)
        side.is_baseline = True
        return side

    def _require_the_stage(self, reply: Stage | Ended) -> Stage:
        if isinstance(reply, Ended):
            text = f"when it is run again, it ends before {self.stage.location}"
            raise NoVerdict("not-repeatable", text)
        return reply

    def _require_a_second_run_to_work(self) -> None:
        """The subject has run after the baseline, and that alone may have made it fail."""
        try:
            control, _ = self.launchers.baseline.load(self.load)
        except SideFailed as failure:
            raise NoVerdict(
                "not-repeatable",
                f"its set-up fails when it runs a second time, even without a strategy: {failure}",
            ) from None
        self.launchers.baseline.end(control)

    # Reading and warming up.

    def read_baseline(self) -> Batch:
        """Reads the baseline's data, and returns its first batch."""
        self.baseline_streams = self.read(self.baseline, self.request.limit)
        if not self.baseline_streams["train"].batches:
            raise NoVerdict("no-training", f"its data has no batches (at {self.stage.location})")
        return self.baseline_streams["train"].batches[0]

    def read(self, side: WorkerSide, limit: int | None) -> dict[str, Stream]:
        """Lets a side read its data, which it must have done before it can take a step."""
        request, prefix = self.request, side.new_path()
        has_several_workers = len(request.subject.ranks()) > 1
        side.send(
            ReadData(
                prefix=prefix,
                first=request.steps,
                limit=limit or max(LIMIT, request.steps),
                seconds=None if limit else _READING_SECONDS,
                digests=self.stage.has_input_function
                or has_several_workers
                or bool(request.against),
            )
        )
        # Replicas read far more slowly than the baseline, so they get the whole time.
        replies = side.receive(DataRead, request.timeout or TIMEOUT)
        streams = {"train": Stream.empty("train")}  # `fit` may not even ask for a batch.
        for name in replies[0].streams:
            streams[name] = Stream(name, prefix, [reply.streams[name] for reply in replies])
        return streams

    def begin_warm_up(self, side: WorkerSide, batch: Batch) -> Callable[[], WarmSide]:
        """Returns a function that waits for its end."""
        sharded = batch.sharded(AS_READ, joined=side.is_undistributed)
        request = WarmUp(batch=sharded, out=side.new_path())
        side.send(request)

        def wait() -> WarmSide:
            self.launchers.baseline.shorten_timeout(side)
            reply = side.receive(WarmedUp)[0]
            return WarmSide(side, reply.variables, side.archives(request.out)[0], reply.schedules)

        return wait

    def warm_up(self, side: WorkerSide, batch: Batch) -> WarmSide:
        return self.begin_warm_up(side, batch)()

    # What is asked for after the set-up.

    def _first_batch(self) -> Batch:
        return self.loaded_sides().streams["train"].batches[0]

    @contextlib.contextmanager
    def second_baseline(self, *, stepping: bool) -> Iterator[tuple[Side, Stream]]:
        side = self._new_baseline()
        data = self.read(side, 1 if stepping else self.request.limit)["train"]
        if stepping:
            values = self.warm_up(side, self._first_batch()).initial_values
            side.own_values = {key: values.get(key)[0].item() for key in self.baseline.own_values}
            values.remove()
        yield side, data
        self.launchers.baseline.end(side)

    def restart(self, *, synchronise: bool) -> tuple[Side, Side]:
        self.change_load(synchronise=synchronise)
        self.reload_baseline()
        subject, _ = self.reload_subject(self.launchers.subject)
        self.read(subject, limit=1)
        first = self._first_batch()
        for wait in [self.begin_warm_up(side, first) for side in (self.baseline, subject)]:
            wait().initial_values.remove()
        return subject, self.baseline

    def run_to_the_end(self, stages: int) -> None:
        """Runs the script on the replicas, with one step in place of each of its stages."""
        changes = {"stage": stages + 1, "loop_start": None, "wrap_in_run": False}
        side, _ = self.launchers.subject.load(self._subject_load().model_copy(update=changes))
        self.launchers.subject.end(side)
