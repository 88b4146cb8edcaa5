"""Takes one step on both sides, and decides what really differs in it."""

from __future__ import annotations

from dataclasses import replace

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe.protocol import LOGGED, Action, Fact, Kind, TraceInference
from distcheck.conformance.equiv import chance, keras_faults, summaries
from distcheck.conformance.equiv.batches import DRAWN, Batch
from distcheck.conformance.equiv.experiment import Experiment
from distcheck.conformance.equiv.findings import Findings, name_of
from distcheck.conformance.equiv.locating.places import said
from distcheck.conformance.equiv.outcomes import Outcome, changed, is_finite
from distcheck.conformance.equiv.pair import Pair
from distcheck.reports.equiv.model import Equivalence

_RESCALINGS = 8


class Judge:
    def __init__(self, pair: Pair, report: Equivalence, findings: Findings, seed: int) -> None:
        self._pair, self._report, self._findings, self._seed = pair, report, findings, seed
        self._repeated: set[Action] = set()
        self._noise: dict[tuple[Action, object], dict[str, float]] = {}
        """Relative, as last measured for an action and a manner of batch, if row order is free."""

    def measure(self, action: Action, batch: Batch, number: int) -> Experiment:
        """Takes the step, with draws that follow the rows and a loss scale that fits."""
        pair = self._pair
        scales = [key for key, variable in pair.variables.items() if variable.is_loss_scale]
        for tries_left in reversed(range(_RESCALINGS)):
            experiment = Experiment(pair, action, batch, self._seed + len(self._report.steps))
            experiment.start()
            relaid = chance.lay_out(experiment)
            overflows = bool(scales) and action == "train" and _overflows(experiment, scales)
            if not tries_left or not (relaid or overflows):
                break
            if overflows:
                self._compare_overflow(experiment, number)
                path = pair.baseline.path()
                pair.enter(changed(pair.state, path, lambda k, v: v / 4 if k in scales else v))
            experiment.close()
        if not self._repeated:  # The subject would be idle while the first step is judged.
            pair.subject.tell_ahead(TraceInference(batch=batch.dealt(DRAWN, joined=False)))
        experiment.measure()
        self._measure_noise(experiment)
        self._look_at_draws(experiment, number)
        return experiment

    def _measure_noise(self, experiment: Experiment) -> None:
        """Noise can only clear a suspect. A step that has none is reported with the last noise."""
        occasion, gaps = (experiment.action, experiment.batch.manner), experiment.gaps
        if (last := self._noise.get(occasion)) is not None:
            experiment.measure_noise_of_suspects()
            if not experiment.suspects():
                experiment.take_noise({key: last.get(key, 0) * gaps[key].scale for key in gaps})
                return
        experiment.measure_noise()
        if not experiment.order_matters:
            self._noise[occasion] = {k: g.noise / g.scale for k, g in gaps.items() if g.scale}

    def measure_as_written(self, batch: Batch) -> Experiment:
        """Takes a step with batch normalisation as the program has it, and measures no noise."""
        experiment = Experiment(self._pair, "train", batch, self._seed, as_written=True)
        experiment.start()
        experiment.measure()
        return experiment

    def _compare_overflow(self, experiment: Experiment, number: int) -> None:
        """A step that overflows anywhere must be skipped everywhere."""
        ruined = _not_finite(experiment.subject(), Kind.WEIGHT)
        if not (ruined and self._pair.baseline.is_alone) or self._findings.has("overflow"):
            return
        alone = experiment.run(self._pair.baseline)
        if not _not_finite(alone, Kind.WEIGHT):
            does = "looks for an overflow on the first replica alone"
            evidence = "The loss scale overflows. The weights stay finite on one replica alone."
            self._findings.add(
                "overflow",
                "training",
                said(experiment.about(ruined).location, does),
                keras_faults.known(self._pair, ["keras.loss_scaling"]),
                step=number,
                variable=name_of(experiment, ruined),
                evidence=[evidence],
            )
        alone.remove()

    def _look_at_draws(self, experiment: Experiment, number: int) -> None:
        findings = self._findings
        for spot in chance.not_by_row(experiment):
            where = f" (at {spot})" * bool(spot)
            findings.leave_unchecked(f"a random draw that all rows had to share{where}")
        equal = chance.equal_on_replicas(experiment) if self._pair.baseline.is_alone else []
        if equal and experiment.action == "train" and not findings.has("equal-draws"):
            clauses = ["keras.dropout"] * (Fact.DROPOUT_LAYER in self._pair.facts)
            evidence = (
                f"In {len(equal)} of the step's draws, two replicas get the very same numbers. "
                "On one replica, each row has its own."
            )
            place = said(equal[0].location, "draws the same numbers on every replica")
            place = replace(place, others=tuple(draw.location for draw in equal if draw.location))
            fault = keras_faults.known(self._pair, clauses)
            findings.add("equal-draws", "training", place, fault, step=number, evidence=[evidence])

    def confirm(self, experiment: Experiment, suspects: list[str], number: int) -> list[str]:
        """Returns those of `suspects` that really differ, and puts the step in the report."""
        if not self._repeated:
            self._require_finite(experiment)
        if suspects or experiment.action not in self._repeated:
            self._repeated.add(experiment.action)
            self._leave_out_the_unrepeatable(experiment)
        suspects = [key for key in suspects if key in experiment.gaps]
        confirmed = experiment.confirm(suspects)
        if confirmed and self._pair.observed.randomness:
            raise CannotRun(self._chance())
        differs = bool(confirmed or set(experiment.suspects()) - set(suspects))
        self.report_step(experiment, number, differs=differs)
        return confirmed

    def report_step(self, experiment: Experiment, number: int, *, differs: bool) -> None:
        summaries.add_step(self._report, experiment, number, differs=differs)

    def _require_finite(self, experiment: Experiment) -> None:
        if not _not_finite(experiment.baseline(), Kind.GRADIENT, Kind.WEIGHT):
            return
        alone = experiment.run(self._pair.baseline)  # That one had the subject's gradient.
        broken = _not_finite(alone, Kind.GRADIENT, Kind.WEIGHT)
        alone.remove()
        if broken:
            raise CannotRun(
                f"its first step gives NaN or infinity in {alone.quantities[broken].label} even "
                f"{self._pair.baseline.setting} (at {self._pair.stage.location})"
            )

    def _leave_out_the_unrepeatable(self, experiment: Experiment) -> None:
        moved = experiment.unrepeatable()
        if essential := [key for key in moved if experiment.about(key).kind not in LOGGED]:
            if self._pair.observed.randomness:
                raise CannotRun(self._chance())
            raise CannotRun(
                f"{name_of(experiment, essential[0])} changes when the same step is taken "
                "again from the same variables. It depends on randomness or state outside "
                "TensorFlow's variables, such as Python's `random` or a counter "
                f"(at {self._pair.stage.location})"
            )
        for key in moved:
            about = experiment.about(key)
            what = about.logged_as or about.label
            self._findings.leave_unchecked(f"the logged value {what} (it is not repeatable)")
            self._pair.left_out.add(key)
            del experiment.gaps[key]

    def _chance(self) -> str:
        found = self._pair.observed.randomness
        sources = [name + f" (at {place})" * bool(place) for name, place in found.items()]
        return (
            f"the step draws random numbers from {', '.join(sources)}, which cannot be made the "
            "same on both sides. RandomDraw them in the dataset, or use tf.random.uniform or normal"
        )


def _not_finite(outcome: Outcome, *kinds: Kind) -> str | None:
    keys = outcome.keys(*kinds)
    return next((k for k in keys if not all(map(is_finite, outcome.stored(k)))), None)


def _overflows(experiment: Experiment, scales: list[str]) -> bool:
    """Whether a side has lowered its scale, or should have."""
    return any(
        _not_finite(outcome, Kind.TAPE) or any(outcome.value(key) < 0 for key in scales)
        for outcome in (experiment.subject(), experiment.baseline())
    )
