"""How `equiv` compares one stage of a program. Read this file first.

A *stage* is a `fit` or a training loop. The program runs twice, each time in worker processes of
its own: under the strategy, as the *subject*, and without one, as the *baseline*. These are the two
*sides*. In each, the probe (`adapters/probe`) stops the program at the stage, and then takes
whatever step it is asked for. All judging is done here, in five phases that return values:

    setup/      set_up     both sides, with equal variables and the same batches
    measure/    measure    what differs beyond noise, step by step
    diagnose/   diagnose   the cause of each difference, from the step with its rows regrouped
    locate/     locate     the user's expression that is at fault
    remedy/     remedy     what to change

Around them:

    causes/         One file for each cause: its sign, its line and its remedy. See `cause.py`.
    results.py      What the last three phases return. `measure/measurements.py` has the second's.
    report/         The one writer of the report, which also merges sightings of the same fault.
    stages.py       The loop that finds each stage, and gives it to the pipeline.
    comparison.py   The way in. It repeats that loop after a mishap, and comes to the verdict.
    baseline.py, explainer.py
                    The two parts that can be replaced. `upgrade/` has those of `--against`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from distcheck.conformance.equiv.baseline import Baseline
from distcheck.conformance.equiv.explainer import Explainer
from distcheck.conformance.equiv.locate import locate
from distcheck.conformance.equiv.measure import Plan, growth, measure, measure_failed_set_up
from distcheck.conformance.equiv.measure.measurements import Measurement
from distcheck.conformance.equiv.measure.proof import require_proof
from distcheck.conformance.equiv.measure.training import Training
from distcheck.conformance.equiv.progress import Progress
from distcheck.conformance.equiv.recurrence import is_a_failure
from distcheck.conformance.equiv.report.writer import ReportWriter
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.results import Culprit
from distcheck.conformance.equiv.setup.loader import Loader
from distcheck.conformance.equiv.setup.sides import SetUpFailure, Sides


@dataclass(frozen=True)
class Pipeline:
    """The five phases, with the writer that their results go to."""

    request: Request
    baseline: Baseline
    explainer: Explainer
    writer: ReportWriter
    progress: Progress

    def compare_stage(self, loader: Loader) -> None:
        """Raises NoVerdict if, even without a finding, the stage is not shown to be the same."""
        self.writer.begin_stage(loader.stage)
        sides = self.baseline.set_up(loader)
        if isinstance(sides, SetUpFailure):
            try:
                self.explain(measure_failed_set_up(sides))
            finally:
                self.writer.end_stage(sides.sides)
        else:
            self.compare_steps(sides)

    def compare_steps(self, sides: Sides) -> None:
        training = Training(sides, self.request.seed)
        plan = Plan(
            first_steps=self.request.steps,
            review=self.baseline.review,
            is_explained=self.writer.stage.is_explained,
            progress=self.progress,
        )
        try:
            self.explain(measure(training, plan))
            self._require_a_verdict(training)
        finally:
            self.writer.end_stage(training.sides, training.finest_threshold)

    def explain(self, measurements: Iterable[Measurement]) -> None:
        """Each measurement is explained before the next is made, while its step can be repeated."""
        for measurement in measurements:
            self.writer.add_measurement(measurement)
            diagnoses = self.explainer.diagnose(measurement)
            for diagnosis in diagnoses:
                culprit = Culprit()
                try:
                    if self.writer.stage.needs_culprit(diagnosis):
                        culprit = locate(diagnosis)
                finally:  # The finding stands, whatever ends the search for its line.
                    advice = self.explainer.remedy(diagnosis, culprit)
                    self.writer.add_diagnosis(diagnosis, culprit, advice)
            self.writer.end_measurement(measurement, diagnoses)

    def _require_a_verdict(self, training: Training) -> None:
        """Findings count only if the comparison was fair, and agreement only if it proves much."""
        findings = [fault.finding for fault in self.writer.stage.without_warnings]
        if findings and (reason := growth.unfollowed_divisor(training)):
            self.writer.withdraw(findings)
            raise reason
        if not any(map(is_a_failure, findings)):
            require_proof(training)
