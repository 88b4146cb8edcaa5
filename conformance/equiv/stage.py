"""Compares one stage of a program: its data, its training steps, and `evaluate` and `predict`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe.protocol import Action, Fact, Kind, Stage
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv import callbacks, growth, keras_faults, passes, remarks, summaries
from distcheck.conformance.equiv.batch_norm import BatchNorm
from distcheck.conformance.equiv.batches import Batch
from distcheck.conformance.equiv.control import Control
from distcheck.conformance.equiv.experiment import Experiment
from distcheck.conformance.equiv.findings import Findings, name_of
from distcheck.conformance.equiv.judging import Judge
from distcheck.conformance.equiv.outcomes import PER_REPLICA, is_finite
from distcheck.conformance.equiv.progress import Progress
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.set_up import NoBatches, SetUp
from distcheck.conformance.equiv.sides import SideFailed
from distcheck.conformance.equiv.trials import Trial
from distcheck.reports.equiv.model import Affects, Equivalence

_LATER_EPOCHS = 3
_COARSEST = 0.25
"""If noise could hide a difference of this part of every gradient, agreement proves nothing."""


class StageComparison:
    findings_class = Findings

    def __init__(
        self, set_up: SetUp, stage: Stage, request: Request, report: Equivalence, progress: Progress
    ) -> None:
        self._set_up, self._request = set_up, request
        self._report, self._progress = report, progress
        self._pair = set_up.pair(stage)
        self._findings = self.findings_class(report, request, self._pair)
        self._control = Control(set_up, self._pair)
        self._judge = Judge(self._pair, report, self._findings, request.seed)
        self._batch_norm = BatchNorm(set_up, self._pair, self._judge, self._findings, progress)
        self._ratios: list[float] = []
        self._moved = False
        self._finest = math.inf

    @property
    def trials(self) -> list[Trial]:
        return self._findings.trials

    @property
    def call_of_the_fixes(self) -> Location | None:
        """Where the program applies the Keras fixes itself, if it does."""
        return self._pair.facts.get(Fact.APPLIES_FIXES)

    def run(self) -> None:
        """Raises CannotRun if, even without a finding, the stage is not shown to be the same."""
        pair, findings = self._pair, self._findings
        try:
            with self._failing_on_replicas("its set-up or its first step", 1):
                self._bring_up()
                self._compare()
        finally:
            self._report.environment = pair.environment
            for note in (*self._set_up.notes, *remarks.notes(pair)):
                findings.note(note)
            for what in remarks.unchecked(pair, findings.found, self._finest):
                findings.leave_unchecked(what)

    def check_the_loop(self, stages: int) -> None:
        """Tries the Python around the step, which has been seen to run without a strategy."""
        pair = self._pair
        if Fact.USES_PER_REPLICA_VALUES not in pair.facts or self._findings.has("fails"):
            return
        self._progress.doing("Running the rest of the loop")
        with self._failing_on_replicas("the script, after its step", 1):
            try:
                self._set_up.run_to_the_end(stages)
            except SideFailed as failure:
                if failure.is_the_subjects and not failure.lost:
                    raise
                what = f"the rest of the loop at {pair.stage.location}, on the replicas ({failure})"
                self._findings.leave_unchecked(what)

    def _bring_up(self) -> None:
        try:
            self._set_up.bring_up()
        except NoBatches:
            self._check_data()
            raise CannotRun("the replicas get no batch, so there is no step to compare") from None
        self._check_data()
        if self._set_up.schedule_ignores_batch:
            growth.warn_of_schedule(self._pair, self._findings)

    def _check_data(self) -> None:
        if found := passes.rows_lost_or_repeated(self._pair):
            self._control.require_the_same_data()
            clauses = ["keras.generator"] * (Fact.GENERATOR in self._pair.facts)
            place, fault = (
                passes.place_of(self._pair, found),
                keras_faults.known(self._pair, clauses),
            )
            details = {"evidence": [found.evidence], "effect": found.effect}
            self._findings.add("data", "training", place, fault, **details)
            self._progress.announce("The data differs")

    def _compare(self) -> None:
        pair, findings = self._pair, self._findings
        batches = pair.streams["train"].chosen(self._request.steps)
        if failure := self._set_up.cannot_synchronise:
            self._batch_norm.compare_alone(batches, failure)
        self._train(batches)
        for action in pair.stage.actions[1:]:
            self._infer(action)
        growth.require_a_fair_comparison(pair, self._ratios, findings)
        if pair.grows and pair.subject.usable and not findings.has("update-scale"):
            with contextlib.closing(Experiment(pair, "train", batches[0], 0)) as experiment:
                growth.check_divisor(experiment, findings)
        if not findings.has("fails"):
            self._require_proof()

    def _require_proof(self) -> None:
        pair = self._pair
        if pair.stage.trains and not self._moved:
            raise CannotRun(
                f"no weight moved {pair.baseline.setting}, so there is no training to compare. "
                f"If the learning rate starts at zero, raise --steps (at {pair.stage.location})"
            )
        if pair.stage.trains and self._finest > _COARSEST:
            raise CannotRun(
                "rounding alone changes every gradient by so much that a fault could not be seen"
            )
        if labels := list(dict.fromkeys(self._findings.not_compared)):
            raise CannotRun(
                f"its step changes {', '.join(labels[:3])}, which cannot be compared: the sides "
                "have it in different shapes, or the replicas' values do not combine to one's"
            )
        if Fact.UNTRACKED_VARIABLE in pair.facts:
            raise CannotRun(
                "its step makes or updates a variable that cannot be followed "
                f"(at {pair.facts[Fact.UNTRACKED_VARIABLE] or pair.stage.location})"
            )

    @contextlib.contextmanager
    def _failing_on_replicas(
        self, what: str, step: int, affects: Affects = "training"
    ) -> Iterator[None]:
        """Takes a failure of the replicas alone for a finding."""
        try:
            yield
        except SideFailed as failure:
            if not failure.is_the_subjects:
                raise
            lines = [f"In {what}: {failure}", failure.whereabouts, failure.advice]
            evidence = list(filter(None, lines))
            self._findings.add_failure(failure.reply, affects, step=step, evidence=evidence)

    def _train(self, batches: list[Batch]) -> None:
        pair = self._pair
        for batch in batches:
            self._step(batch, 0, batch.index + 1)
        length, last = len(pair.streams["train"].sizes), pair.stage.epochs - 1
        with_callbacks = {1, last} if pair.stage.callbacks and last > 0 else set()
        for epoch in sorted({*range(1, _LATER_EPOCHS + 1), *with_callbacks}):
            # A warm-up may keep the weights still for a whole epoch, and one step shows no history.
            if epoch in with_callbacks or not self._moved or pair.steps_taken < 2:
                self._step(batches[0], epoch, epoch * length + 1)

    def _step(self, batch: Batch, epoch: int, number: int) -> None:
        pair = self._pair
        if not pair.subject.usable:
            return
        self._progress.doing(f"Step {number}")
        with self._failing_on_replicas(f"the callbacks before step {number}", number):
            if pair.stage.callbacks:
                callbacks.run(pair, self._findings, epoch, batch.index, number)
        if pair.grows:
            growth.share_a_grown_rate(pair, self._findings)
        rows = " + ".join(map(str, batch.sizes))
        with self._failing_on_replicas(f"a step with {rows} rows", number):
            experiment = self._judge.measure("train", batch, number)
            self._explain(experiment, number)
            if pair.hides_batch_norm:
                self._batch_norm.compare(experiment, number)
            self._advance(experiment)

    def _explain(self, experiment: Experiment, number: int) -> None:
        findings, suspects = self._findings, experiment.suspects()
        if self._pair.grows and any(experiment.about(key).kind is Kind.RATE for key in suspects):
            findings.leave_unchecked("the updates (the rate's schedule changes with the batch)")
            for key in experiment.baseline().keys(Kind.RATE, Kind.WEIGHT, Kind.OPTIMIZER):
                if key in suspects:
                    del experiment.gaps[key]
        new = [key for key in experiment.suspects() if findings.is_new(experiment, key)]
        confirmed = self._confirm(experiment, new, number)
        findings.explain(experiment, confirmed, number)

    def _confirm(self, experiment: Experiment, suspects: list[str], number: int) -> list[str]:
        confirmed = self._judge.confirm(experiment, suspects, number)
        if confirmed:
            self._control.require_the_same_step(experiment, confirmed)
        if sure := [key for key in confirmed if experiment.about(key).kind not in PER_REPLICA]:
            what = "Step" if experiment.action == "train" else f"{experiment.action} on batch"
            self._progress.announce(f"{what} {number} differs in {name_of(experiment, sure[0])}")
            self._progress.doing("Looking for the cause")
            self._ratios = self._ratios or list(summaries.ratios(experiment).values())
        return confirmed

    def _advance(self, experiment: Experiment) -> None:
        """Goes on from where the baseline ended, unless a fault has left that without numbers."""
        pair, subject, baseline = self._pair, experiment.subject(), experiment.baseline()
        pair.steps_taken += 1
        self._moved |= any(np.any(baseline.value(key)) for key in baseline.keys(Kind.WEIGHT))
        descent = baseline.keys(baseline.descent)
        for gap in [experiment.gaps[key] for key in descent if key in experiment.gaps]:
            self._finest = min(self._finest, gap.threshold / gap.size if gap.size else math.inf)
        self._note_changed_strays(experiment)
        kept = baseline.keys(Kind.WEIGHT, Kind.OPTIMIZER)
        if all(is_finite(baseline.stored(key)[0]) for key in kept):
            for side, outcome in (pair.baseline, baseline), (pair.subject, subject):
                side.own = {key: outcome.stored(key)[0].item() for key in side.own}
            pair.enter(baseline.archives[0])
        experiment.close(keeping=pair.state)

    def _note_changed_strays(self, experiment: Experiment) -> None:
        for key, (variable, first) in self._pair.strays.items():
            now = experiment.subject().stored(key) + experiment.baseline().stored(key)
            if any(np.any(value != (first[0] if first else 0)) for value in now):
                self._findings.not_compared.append(variable.label)

    def _infer(self, action: Action) -> None:
        """Compares `evaluate` or `predict`, on a batch of each manner."""
        streams = self._pair.streams
        stream = streams.get("validation") if action == "evaluate" else None
        stream = stream if stream and stream.batches else streams["train"]
        affects: Affects = "logs" if action == "evaluate" else "predictions"
        for batch in stream.one_of_each():
            if not self._pair.subject.usable:
                return
            self._progress.doing(action.capitalize())
            with self._failing_on_replicas(action, batch.index + 1, affects):
                try:
                    experiment = self._judge.measure(action, batch, batch.index + 1)
                except SideFailed as failure:
                    if not failure.side.is_baseline or not failure.side.usable:
                        raise
                    self._findings.leave_unchecked(
                        f"{action} (it raises {failure.side.setting} too)"
                    )
                    self._findings.note(f"{action} raises {failure}")
                    return
                self._explain(experiment, batch.index + 1)
                experiment.close()
