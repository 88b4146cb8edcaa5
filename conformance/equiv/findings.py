"""Turns confirmed differences into findings: one for each cause, the most serious first."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from distcheck.adapters.probe.archive import Array
from distcheck.adapters.probe.protocol import SHARED, Fact, Failed, Kind
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv import keras_faults, summaries
from distcheck.conformance.equiv.causes import CAUSES, WARNINGS
from distcheck.conformance.equiv.diagnosis import Diagnosis, diagnose, of_split
from distcheck.conformance.equiv.experiment import COMPARED, Experiment
from distcheck.conformance.equiv.locating import failures, sources
from distcheck.conformance.equiv.locating.places import Place, locate
from distcheck.conformance.equiv.outcomes import both, changed, distance, size
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.remedies import Slip, remedy
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.trials import Trial
from distcheck.reports.common.text import percent
from distcheck.reports.equiv.model import Affects, Equivalence, Finding

_FOLLOWS_FROM = {
    "metric-scale": ["update-scale"],
    "metric-average": ["per-replica-weights", "local-statistics"],
    "local-statistics": ["per-replica-weights"],
    "uneven-batch": ["empty-replica"],
    "drift": ["unaggregated"],
    "unexplained": [cause for cause in CAUSES if cause not in ("data", "fails", "batch-norm")],
}
"""A loss or a running value that differs in this way is explained by such a fault in training."""
_SLIGHT = 1e-5
_NAMES = {
    Kind.GRADIENT: "the gradient of {}",
    **dict.fromkeys((*SHARED, Kind.PRIVATE), "the change of {}"),
}


def name_of(experiment: Experiment, key: str) -> str:
    about = experiment.about(key)
    return _NAMES.get(about.kind, "{}").format(about.label)


def _show(value: Array) -> str:
    if value.size == 1:
        return f"{value.item():.7g}"
    return f"{size(value):.4g}" if np.isfinite(value).all() else "not finite"


def observation(experiment: Experiment, key: str) -> str:
    """Says what the two sides gave."""
    copies, value = both(experiment.subject(), experiment.baseline(), key)
    gap, sizes = experiment.gaps[key], " + ".join(map(str, experiment.batch.sizes))
    here, there = experiment.pair.names
    if copies[0].shape != value.shape:
        return f"Its shape is {copies[0].shape} {here}, and {value.shape} {there}."
    subject = "it" if value.size == 1 else "its norm"
    text = (
        f"With {sizes} rows {subject} is {' and '.join(map(_show, copies[:4]))} {here}, "
        f"and {_show(value)} {there}."
    )
    if not math.isfinite(gap.relative):
        return text
    noise = gap.noise / gap.size if gap.size else 0
    level = percent(noise) if noise > _SLIGHT else f"below {percent(_SLIGHT)}"
    return f"{text} They differ by {percent(gap.relative)}; noise is {level}."


class Findings:
    """Those of one stage. They go into the report at once, so that an interruption loses none."""

    def __init__(self, report: Equivalence, request: Request, pair: Pair) -> None:
        self._pair = pair
        self.trials: list[Trial] = []
        self._report, self._request, self._stage = report, request, len(report.stages)
        self.in_callbacks: set[str] = set()
        """The variables that callbacks have changed differently."""
        self.not_compared: list[str] = []
        """The variables that change in a way that could not be compared."""
        self._explained: set[tuple[object, ...]] = set()
        self._clean: set[str] = set()
        """What agreed on a full batch."""
        self._of_batch_norm: set[int] = set()
        """The findings that show only while batch normalisation is as written."""
        self._effects: dict[int, dict[object, float]] = defaultdict(dict)

    @property
    def found(self) -> list[Finding]:
        """All but the warnings."""
        return [f for f in self._report.findings if f.stage == self._stage and not f.warning]

    def has(self, cause: str) -> bool:
        return any(f.cause == cause and f.stage == self._stage for f in self._report.findings)

    def note(self, text: str) -> None:
        self._report.add_note(text)

    def leave_unchecked(self, what: str) -> None:
        self._report.leave_unchecked(what)

    def add(
        self,
        cause: str,
        affects: Affects,
        place: Place,
        fault: keras_faults.KerasFault | None = None,
        **details: object,
    ) -> Finding:
        warning = cause in WARNINGS and cause not in self._request.forbid
        allowed = warning or cause in self._request.allow
        usual = remedy(
            cause, place.slip, is_keras_step=Fact.BUILT_IN_TRAIN_STEP in self._pair.facts
        )
        fields = {"title": CAUSES[cause], "allowed": allowed, "warning": warning} | details
        finding = Finding(cause=cause, affects=affects, stage=self._stage, **fields)  # type: ignore[arg-type]
        finding.fix = (fault and fault.remedy()) or usual
        finding.keras_fault = fault.explanation if fault else ""
        if place:
            finding.where, finding.source = sources.shown(place.spot, place.remark)
            _name_others(finding, place.others)
        finding.evidence += filter(None, [place.lead])
        if fault and fault.keras_fix and not allowed:
            self.trials.append(Trial(finding, fault.keras_fix))
        elif place.slip is Slip.SCOPE and self._request.is_script:
            self.trials.append(Trial(finding))
        self._report.findings.append(finding)
        return finding

    def add_failure(self, reply: Failed, affects: Affects, **details: object) -> None:
        pair, title = self._pair, CAUSES["fails"]
        place = Place(reply.clues.raised_at, "this raises on the replicas")
        if fault := keras_faults.known(pair, keras_faults.of_failure(pair, reply)):
            place = fault.place(pair)
        elif recognised := failures.recognise(pair, reply):
            title, place = recognised
        self.add("fails", affects, place, fault, title=title, **details)

    def withdraw(self, *findings: Finding) -> None:
        for finding in findings:
            self._report.findings.remove(finding)
        self.trials = [trial for trial in self.trials if trial.finding not in findings]

    def is_new(self, experiment: Experiment, key: str) -> bool:
        """Whether no such difference has been explained. Behind an allowed one, all are new."""
        return _occasion(experiment, key) not in self._explained

    def note_explained(self, experiment: Experiment, keys: Iterable[str]) -> None:
        self._explained |= {_occasion(experiment, key) for key in keys}

    def explain(self, experiment: Experiment, confirmed: list[str], step: int) -> None:
        """Diagnoses the quantities in `confirmed`, the gradients first."""
        batch = experiment.batch
        groups = _groups(experiment, confirmed)
        for keys in groups:
            if experiment.about(keys[0]).kind == Kind.PRIVATE:
                self.not_compared.append(experiment.about(keys[0]).label)
                self._explained.add(_occasion(experiment, keys[0]))
                continue
            found = diagnose(experiment, keys)
            vague = all(d.cause in ("update-scale", "metric-scale", "unexplained") for d in found)
            if batch.partial and vague and self._clean.issuperset(keys):
                evidence = [*found[0].evidence, "On full batches, the sides agree."]
                found = [Diagnosis(of_split(batch), evidence)]
            for diagnosis in found:
                finding = self.record(experiment, keys, diagnosis, step)
                if not finding or not finding.allowed:
                    self._explained.add(_occasion(experiment, keys[0]))
        if not all(finding.allowed for finding in self.found):
            self.note_explained(experiment, set(confirmed).difference(*groups))
        if not batch.partial:
            self._clean |= set(experiment.gaps) - set(experiment.suspects())

    def record(
        self, experiment: Experiment, keys: list[str], diagnosis: Diagnosis, step: int
    ) -> Finding | None:
        about, cause = experiment.about(keys[0]), diagnosis.cause
        names = [name_of(experiment, key) for key in keys]
        affects = affected_by(experiment, keys[0])
        finding = self._existing(cause, about.kind, affects, as_written=experiment.as_written)
        if not finding and about.kind == Kind.RETURNED and cause not in _SURE_OF_RESULTS:
            self.leave_unchecked(
                f"{names[0]}, as no way of combining the replicas' values gives it"
            )
            return None
        if not finding and about.kind is Kind.PREDICTION:
            finding = self._of_the_same_line(locate(experiment, keys[0], cause))
        if not finding:
            finding = self._new(experiment, keys, diagnosis, step, affects)
        elif about.kind is Kind.GRADIENT and step == finding.step:  # Of a further optimizer.
            place = locate(experiment, keys[0], cause)
            _name_others(finding, [place.spot, *place.others] if place else [])
        series = summaries.SERIES.get(about.kind)
        finding.series += [series] if series and series not in finding.series else []
        finding.also = [n for n in dict.fromkeys(finding.also + names) if n != finding.variable]
        if affects == finding.affects:
            self.add_effect(finding, experiment, keys)
        return finding

    def _new(
        self,
        experiment: Experiment,
        keys: list[str],
        diagnosis: Diagnosis,
        step: int,
        affects: Affects,
    ) -> Finding:
        pair, cause, about = self._pair, diagnosis.cause, experiment.about(keys[0])
        factor = diagnosis.factor if math.isfinite(experiment.gaps[keys[0]].distance) else math.nan
        name = pair.variables[keys[0]].name if keys[0] in pair.variables else ""
        place = Place()
        try:
            place = locate(experiment, keys[0], cause)
        finally:  # The finding stands, whatever ends the search for its place.
            clauses = keras_faults.of_difference(pair, cause, about.kind, name, factor, place)
            finding = self.add(
                cause,
                affects,
                place,
                keras_faults.known(pair, clauses),
                title=_title(diagnosis, about.kind, place),
                step=step,
                variable=name_of(experiment, keys[0]),
                evidence=[observation(experiment, keys[0]), *diagnosis.evidence],
                layers=summaries.by_layer(experiment) if affects == "training" else {},
                effect=0.0,
            )
        if experiment.as_written:
            self._of_batch_norm.add(id(finding))
        return finding

    def _existing(
        self, cause: str, kind: Kind, affects: Affects, *, as_written: bool
    ) -> Finding | None:
        """The finding that such a difference belongs to. One in the logs hides none in training."""
        own = kind not in (Kind.STATE, Kind.LOG, Kind.RETURNED)
        # How a driver combines returned values is a guess, which a wrong loss can mislead.
        follows = _FOLLOWS_FROM.get("unexplained" if kind == Kind.RETURNED else cause, [])
        for wanted in [cause, *([] if own else follows)]:
            for found in (f for f in self.found if (id(f) in self._of_batch_norm) == as_written):
                same = wanted == cause and found.affects == affects
                if found.cause == wanted and (same or found.affects == "training"):
                    return found
        return None

    def _of_the_same_line(self, place: Place) -> Finding | None:
        where = sources.shown(place.spot, "")[0] if place else None
        return next((found for found in self.found if where and found.where == where), None)

    def add_effect(self, finding: Finding, experiment: Experiment, keys: list[str]) -> None:
        kind = experiment.about(keys[0]).kind
        peers = [k for k in experiment.gaps if experiment.about(k).kind == kind]
        peers = peers if kind in (Kind.GRADIENT, Kind.WEIGHT) else keys
        apart = math.hypot(*(experiment.gaps[key].distance for key in keys))
        whole = math.hypot(*(experiment.gaps[key].size for key in peers)) or apart
        effects = self._effects[id(finding)]
        effect = apart / whole * experiment.batch.share if math.isfinite(apart) else math.inf
        if effect == math.inf or experiment.batch.manner not in effects:
            effects[experiment.batch.manner] = effect
        finding.effect = sum(effects.values()) if math.inf not in effects.values() else None


_SURE_OF_RESULTS = (
    "one-replica",
    "metric-scale",
    "regularisation",
    "uneven-batch",
    "empty-replica",
)
"""A step may return something that is meant to be local, such as the norm of its gradient."""


def _title(diagnosis: Diagnosis, kind: Kind, place: Place) -> str:
    if place.slip is Slip.TERM:
        return "One term of the loss counts once for each replica"
    what = {Kind.GRADIENT: "gradient", Kind.WEIGHT: "update", Kind.RATE: "learning rate"}.get(kind)
    if (
        diagnosis.cause != "update-scale"
        or not what
        or diagnosis.factor <= 0
        or diagnosis.factor == 1
    ):
        return CAUSES[diagnosis.cause]
    times = max(diagnosis.factor, 1 / diagnosis.factor)
    return f"The {what} is {times:.3g} times too {'large' if diagnosis.factor > 1 else 'small'}"


def _name_others(finding: Finding, spots: Iterable[Location]) -> None:
    for spot in spots:
        where, _ = sources.shown(spot, "")
        if (
            where != finding.where
            and (line := f"The same goes wrong at {where}.") not in finding.evidence
        ):
            finding.evidence.append(line)


def _group(experiment: Experiment, key: str) -> tuple[int, str]:
    """Names what has one cause: an optimizer's gradients, its updates, or all the slots."""
    about = experiment.about(key)
    kind, variable = about.kind, experiment.pair.variables.get(about.variable)
    slot = variable and kind == Kind.OPTIMIZER and not variable.is_exact
    if variable and (slot or kind in (Kind.GRADIENT, Kind.WEIGHT)):
        return COMPARED.index(kind), str(variable.optimizer)
    return COMPARED.index(kind), key


def _occasion(experiment: Experiment, key: str) -> tuple[object, ...]:
    kind = experiment.about(key).kind
    if kind in (Kind.LOG, Kind.BATCH_LOG):  # `evaluate` logs it by the same code as `fit`.
        return kind, _logged_name(experiment, key, kind) or key, experiment.batch.manner
    return experiment.action, _group(experiment, key), experiment.batch.manner


def _logged_name(experiment: Experiment, key: str, kind: Kind) -> str:
    about = experiment.about(key)
    return about.logged_as if about.kind == kind else ""


def _groups(experiment: Experiment, keys: list[str]) -> list[list[str]]:
    # An update can be compared only if all copies, and both sides, made it from one gradient.
    spoilt = set()
    for key in experiment.suspects():
        about = experiment.about(key)
        if about.kind == Kind.GRADIENT:
            forced = experiment.about(about.variable).used_given_gradient
            if not forced or len(experiment.subject().copies(key)) != 1:
                spoilt.add(about.variable)
    no_slots = bool(spoilt)
    # The logs after a batch have a fault of their own only if the final logs are right.
    logged = {_logged_name(experiment, key, Kind.LOG) for key in experiment.suspects()} - {""}
    spoilt |= {key for key in keys if _logged_name(experiment, key, Kind.BATCH_LOG) in logged}
    groups = defaultdict(list)
    for key in keys:
        if key not in spoilt and not (no_slots and experiment.about(key).kind == Kind.OPTIMIZER):
            groups[_group(experiment, key)].append(key)
    return [group for _, group in sorted(groups.items(), key=lambda item: item[0][0])]


def affected_by(experiment: Experiment, key: str) -> Affects:
    kind = experiment.about(key).kind
    if kind == Kind.STATE:
        return "training" if _is_model_state(experiment, key) else "logs"
    if kind == Kind.PREDICTION:
        return "predictions"
    return "training" if kind in (Kind.GRADIENT, Kind.RATE, *SHARED) else "logs"


def _is_model_state(experiment: Experiment, key: str) -> bool:
    """Whether a variable is part of the model, or a step reads it. Otherwise it is only logged."""
    pair, baseline = experiment.pair, experiment.baseline()
    variable = pair.variables[key]
    if variable.name.startswith("moving_"):
        return True
    if pair.stage.state_is_model:
        return not variable.on_read
    stored = [experiment.subject().stored(key)[-1], baseline.stored(key)[0]]
    outcomes = []
    for value in stored:
        state = changed(
            experiment.state,
            pair.baseline.path(),
            lambda k, old, new=value: new if k == key else old,  # type: ignore[misc]
        )
        outcomes.append(experiment.run(pair.baseline, state=state))
    read = any(
        distance(outcomes[0].value(other), outcomes[1].value(other))
        > experiment.gaps[other].threshold
        for other in baseline.keys(Kind.GRADIENT, Kind.WEIGHT, Kind.RATE)
        if other in experiment.gaps
    )
    for outcome in outcomes:
        outcome.remove()
        outcome.start.remove()
    return read
