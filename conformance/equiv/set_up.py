"""Brings a stage up on both sides, with equal variables and the subject's batches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe.archive import Archive
from distcheck.adapters.probe.protocol import (
    DataRead,
    Ended,
    Fact,
    Kind,
    Load,
    ReadData,
    Stage,
    TraceInference,
    Variable,
    WarmedUp,
    WarmUp,
)
from distcheck.conformance.equiv import growth
from distcheck.conformance.equiv.batches import DRAWN, Batch, Stream
from distcheck.conformance.equiv.launching import Launcher
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.request import LIMIT, TIMEOUT, Request
from distcheck.conformance.equiv.sides import SideFailed
from distcheck.conformance.equiv.workers import WorkerSide

_READING_SECONDS = 10.0


class NoBatches(Exception):
    """The replicas get no data, although the program has some without a strategy."""


class Warm(NamedTuple):
    """A side's variables after its first step, and their values before it."""

    variables: dict[str, Variable]
    values: Archive
    schedules: list[list[float]]


class SetUp:
    def __init__(self, launcher: Launcher, request: Request, number: int) -> None:
        """Runs the program without a strategy, until it comes to stage `number` or ends."""
        self._launcher, self._request = launcher, request
        self._load = launcher.first_request(number)
        self._baseline, self.found = launcher.load(self._load)
        self._subject: WorkerSide | None = None
        self.notes: list[str] = []
        self.schedule_ignores_batch = False
        self.cannot_synchronise: SideFailed | None = None

    def pair(self, stage: Stage) -> Pair:
        """Returns the pair before the subject has been tried, so that a failure can be judged."""
        launcher, name = self._launcher, self._request.subject.name
        self._pair = Pair(self._baseline, self._baseline, name, launcher.description, stage)
        self._pair.synchronised = self._load.synchronise
        self._pair.baseline_streams = self._read(self._baseline, self._request.limit)
        if not self._pair.baseline_streams["train"].batches:
            raise CannotRun(f"its data has no batches (at {stage.location})")
        return self._pair

    def bring_up(self) -> None:
        """Completes the pair. A failure is the subject's only if the baseline has not had one."""
        pair = self._pair
        try:
            self._bring_up()
        except SideFailed as failure:
            may_be_eager = pair.stage.may_be_eager and not self._load.eager
            if failure.side.is_baseline and may_be_eager and not failure.lost:
                self._change(eager=True)
                note = f"The step ran eagerly, as tf.function cannot trace it: {failure}"
                self._reload_baseline()
                self.bring_up()
                self.notes.append(note)
            elif failure.is_the_subjects and pair.synchronised and Fact.BATCH_NORM in pair.facts:
                self._change(synchronise=False)
                self._reload_baseline()
                self.bring_up()
                self.cannot_synchronise = failure
            else:
                raise

    def _bring_up(self) -> None:
        """Most of the time goes into tracing the first step, which the sides do at once."""
        pair = self._pair
        baseline_warmed = self._warm_up(self._baseline, pair.baseline_streams["train"].batches[0])
        try:
            subject = self._first_load_of_subject()
            pair.streams = self._read(subject, self._request.limit)
            if not pair.streams["train"].batches:
                raise NoBatches
        except (SideFailed, CannotRun, NoBatches):
            baseline_warmed()
            raise
        first = pair.streams["train"].batches[0]
        subject_warmed = self._warm_up(subject, first)
        ours = baseline_warmed()
        written = ours.schedules
        if sizes := growth.sizes_to_multiply(pair):
            ours.values.remove()
            self._change(per_replica_batch_sizes=sizes)
            self._reload_baseline()
            ours = self._warm_up(self._baseline, first)()
        self._baseline.tell_ahead(TraceInference(batch=first.dealt(DRAWN, joined=True)))
        if not pair.stage.is_last and self._load.stage != self._request.stages:
            self._launcher.send_ahead(self._load.stage + 1)
        theirs = subject_warmed()
        self.schedule_ignores_batch = pair.grows and growth.have_one_shape(
            written, theirs.schedules
        )
        pair.state = self._match(ours, theirs)

    def restart(self, *, synchronise: bool) -> None:
        """Starts both sides anew. The state that the pair has come to stays."""
        self._change(synchronise=synchronise)
        self._reload_baseline()
        self._read(subject := self._reload_subject(), limit=1)
        first = self._pair.streams["train"].batches[0]
        for warmed in [self._warm_up(side, first) for side in (self._baseline, subject)]:
            warmed().values.remove()

    def run_to_the_end(self, stages: int) -> None:
        """Runs the script on the replicas, with one step in place of each of its stages."""
        past = {"baseline": False, "whole_script_in_scope": self._enclose, "stage": stages + 1}
        side, _ = self._launcher.load(self._load.model_copy(update=past))
        self._launcher.end(side)

    @contextlib.contextmanager
    def second_baseline(self, *, stepping: bool) -> Iterator[tuple[WorkerSide, Stream]]:
        """Sets the baseline up once more, in a new process. Also yields its training data.

        With `stepping` it is ready for a step, and has the settings that its own set-up has made.
        """
        side = self._load_like_the_baseline()
        data = self._read(side, 1 if stepping else self._request.limit)["train"]
        if stepping:
            values = self._warm_up(side, self._pair.streams["train"].batches[0])().values
            side.own = {key: values.get(key)[0].item() for key in self._pair.baseline.own}
            values.remove()
        yield side, data
        self._launcher.end(side)

    def _load_like_the_baseline(self) -> WorkerSide:
        side, found = self._launcher.load(self._load)
        self._require_a_stage(found)
        return side

    def _change(self, **changes: Any) -> None:
        self._load = self._load.model_copy(update=changes)
        self._pair.synchronised = self._load.synchronise

    def _reload_baseline(self) -> None:
        self._launcher.end(self._baseline)
        self._baseline = self._pair.baseline = self._load_like_the_baseline()
        self._read(self._baseline, limit=1)

    def _first_load_of_subject(self) -> WorkerSide:
        stage, constructed = self._pair.stage, bool(self._baseline.observed.strategies)
        self._enclose = self._request.is_script and (
            stage.wrapped_in_run or not constructed or self._request.enclose
        )
        try:
            subject = self._reload_subject()
            if not self._in_scope and not self._enclose:
                self.notes.append(
                    "The script makes a strategy but builds its model outside the scope, so it "
                    "really trains on one device. It was checked as if all of it were inside."
                )
                self._enclose = True
                subject = self._reload_subject()
        except SideFailed as failure:
            self._pair.subject = failure.side
            if failure.is_the_subjects:
                self._require_a_second_run()
            raise
        if not self._in_scope:
            raise CannotRun(
                "its model is built in another thread or graph, which the strategy's scope does "
                f"not reach (at {stage.location})"
            )
        return subject

    def _reload_subject(self) -> WorkerSide:
        if self._subject:
            self._launcher.end(self._subject)
        self._subject, found = self._launcher.load(self._for_the_subject())
        self._pair.subject = self._subject
        self._in_scope = self._require_a_stage(found).in_scope
        return self._subject

    def _for_the_subject(self) -> Load:
        stage, own = self._pair.stage, {"baseline": False, "whole_script_in_scope": self._enclose}
        return self._load.model_copy(
            update=own | {"loop_start": stage.loop_start, "wrap_in_run": stage.wrapped_in_run}
        )

    def _require_a_stage(self, found: Stage | Ended) -> Stage:
        if isinstance(found, Ended):
            raise CannotRun(f"when it is run again, it ends before {self._pair.stage.location}")
        return found

    def _require_a_second_run(self) -> None:
        """The subject's side has run second. That alone may have made it fail."""
        try:
            control, _ = self._launcher.load(self._load)
        except SideFailed as failure:
            raise CannotRun(
                f"its set-up fails when it runs a second time, even without a strategy: {failure}"
            ) from None
        self._launcher.end(control)

    def _read(self, side: WorkerSide, limit: int | None) -> dict[str, Stream]:
        request, prefix = self._request, side.path()
        side.tell(
            ReadData(
                prefix=prefix,
                first=request.steps,
                limit=limit or max(LIMIT, request.steps),
                seconds=None if limit else _READING_SECONDS,
                digests=self._pair.stage.has_input_function
                or bool(request.against or request.subject.ranks()[1:]),
            )
        )
        # Replicas read far more slowly than one, so they get the whole time.
        replies = side.hear(DataRead, request.timeout or TIMEOUT)
        return {"train": Stream.empty("train")} | {  # `fit` may not even ask for a batch.
            name: Stream(name, prefix, [reply.streams[name] for reply in replies])
            for name in replies[0].streams
        }

    def _warm_up(self, side: WorkerSide, batch: Batch) -> Callable[[], Warm]:
        """Begins it, and returns a function that waits for its end."""
        request = WarmUp(batch=batch.dealt(DRAWN, joined=side.is_alone), out=side.path())
        side.tell(request)

        def wait() -> Warm:
            self._launcher.hasten(side)
            reply = side.hear(WarmedUp)[0]
            return Warm(reply.variables, side.archives(request.out)[0], reply.schedules)

        return wait

    def _match(self, ours: Warm, theirs: Warm) -> Archive:
        """Returns the state before the first step."""
        pair = self._pair
        pair.variables = {key: v for key, v in ours.variables.items() if key in theirs.variables}
        pair.strays = {
            key: (variable, side.values.get(key))
            for side in (ours, theirs)
            for key, variable in side.variables.items()
            if key not in pair.variables
        }
        self._require_one_model(ours)
        self._leave_settings_to_each_side(ours, theirs)
        ours.values.remove()
        return theirs.values

    def _require_one_model(self, ours: Warm) -> None:
        pair = self._pair
        weights = [
            variable.label
            for key, (variable, _) in pair.strays.items()
            # One that the subject alone has, and that no optimizer updates, may be its own.
            if variable.kind is Kind.WEIGHT
            and (key in ours.variables or variable.optimizer is not None)
        ]
        if weights:
            raise CannotRun(
                f"it builds another model on {pair.replicas} replicas than on one: "
                f"{', '.join(weights[:3])} exists in its shape on one side only"
            )

    def _leave_settings_to_each_side(self, ours: Warm, theirs: Warm) -> None:
        pair = self._pair
        for key, variable in pair.variables.items():
            if variable.kind in (Kind.OPTIMIZER, Kind.STATE) and not variable.on_read:
                (mine,), (other,) = ours.values.get(key), theirs.values.get(key)
                # Such a scalar is a setting, like `1 / replicas`, and no initial value.
                setting = not mine.shape and not np.array_equal(mine, other, equal_nan=True)
                if variable.is_rate or setting:
                    pair.baseline.own[key], pair.subject.own[key] = mine.item(), other.item()
