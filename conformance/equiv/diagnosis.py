"""Names the cause of a difference, by taking the step again with the rows dealt otherwise.

Faults are of two families. A wrong factor or a term counted N times shows even when all replicas
have the same rows. The others show only in how rows are shared out, and vanish then. Each is
looked for in its own way, so that one does not hide the other.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from distcheck.adapters.probe.protocol import LOGGED, Fact, FailureKind, Kind, key_of
from distcheck.conformance.equiv.batches import (
    DRAWN,
    EVEN,
    ROUND_ROBIN,
    Batch,
    Deal,
    alone,
    repeated,
)
from distcheck.conformance.equiv.experiment import Experiment
from distcheck.conformance.equiv.fitting import Space, Vector
from distcheck.conformance.equiv.outcomes import ShapesDiffer, both, distance, size
from distcheck.conformance.equiv.sides import SideFailed

_LEFT_OVER = 0.02
"""A pattern fits if it leaves no more than this part of the difference, or than noise."""


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    evidence: list[str] = field(default_factory=list)
    factor: float = 1.0
    extra: Vector = field(default_factory=Vector)
    """With `factor`, what the replicas give: `factor` times one replica's value, plus `extra`."""


_CLIPPING = Diagnosis(
    "clipping",
    ["Each replica changes the gradient that its tape returns, not in proportion, before the sum."],
)


def diagnose(experiment: Experiment, keys: list[str]) -> list[Diagnosis]:
    """Explains quantities of one kind that differ together, such as one optimizer's gradients."""
    experiment.start_taping()
    try:
        found = _Inquiry(experiment, keys).explain()
    except ShapesDiffer:
        found = []
    except SideFailed as failure:  # The program needs its own size of batch.
        if failure.reply.kind is FailureKind.OUR_FAULT:
            raise
        found = []
    return found or [Diagnosis("unexplained")]


def of_split(batch: Batch) -> str:
    """The cause of a difference that only a batch of this size has."""
    return "uneven-batch" if min(batch.sizes) else "empty-replica"


class _Inquiry:
    def __init__(self, experiment: Experiment, keys: list[str]) -> None:
        self._experiment, self._keys = experiment, keys
        self._replicas = experiment.pair.replicas
        about = experiment.about(keys[0])
        self._kind = about.kind
        # Without an optimizer, the change of a weight is all there is to see of its gradient.
        self._descends = self._kind == Kind.GRADIENT or (
            self._kind == Kind.WEIGHT and not about.used_given_gradient
        )
        clips = {Fact.CLIPS, Fact.OPTIMIZER_CLIPS} & experiment.pair.facts.keys()
        self._clips = self._kind == Kind.GRADIENT and bool(clips)
        tolerances = {}
        for key in keys:
            gap = experiment.gaps[key]
            left_over = _LEFT_OVER * gap.distance if math.isfinite(gap.distance) else 0
            tolerances[key] = max(min(2 * gap.threshold, 0.6 * gap.distance), left_over, 1e-30)
        self._space = Space(tolerances)

    def _subject(self, deal: Deal) -> Vector:
        return Vector.of(self._experiment.subject(deal))

    def _baseline(self, deal: Deal) -> Vector:
        return Vector.of(self._experiment.baseline(deal))

    def _is_replica_factor(self, factor: float) -> bool:
        powers = (self._replicas**power for power in (1, -1, 2, -2))
        return self._replicas > 1 and any(math.isclose(factor, p, rel_tol=0.03) for p in powers)

    def explain(self) -> list[Diagnosis]:
        space, batch = self._space, self._experiment.batch
        if self._drifts(EVEN):
            return [self._drift()]
        if not batch.even and space.is_zero(self._subject(EVEN) - self._baseline(EVEN)):
            return [self._uneven("With an equal share of rows on each, the sides agree.")]
        if self._kind == Kind.PREDICTION:
            return []
        found = self._on_equal_shares()
        if not batch.even and len(found) == 1 and (found[0].factor != 1 or found[0].extra.terms):
            rest = self._subject(DRAWN) - found[0].factor * self._baseline(DRAWN) - found[0].extra
            if not space.is_zero(rest):
                found.append(self._uneven("This is beyond the difference that other batches have."))
        return found

    def _uneven(self, evidence: str) -> Diagnosis:
        return Diagnosis(of_split(self._experiment.batch), [evidence])

    def _drifts(self, deal: Deal) -> bool:
        for key, tolerance in self._space.tolerances.items():
            copies = self._experiment.subject(deal).copies(key)
            if any(distance(copy, copies[0]) > tolerance for copy in copies[1:]):
                return True
        return False

    def _drift(self) -> Diagnosis:
        variable = self._experiment.pair.variables.get(self._keys[0])
        first_only = variable and variable.aggregation == "ONLY_FIRST_REPLICA"
        first_only = first_only and self._kind == Kind.STATE
        if self._kind in LOGGED or first_only:
            return Diagnosis("one-replica", ["Each worker has the value of its own replica."])
        if self._kind == Kind.GRADIENT or (self._descends and self._tape()):
            evidence = "Each copy is updated with another gradient, so the copies drift apart."
            return Diagnosis("unaggregated", [evidence])
        return Diagnosis("drift", ["The copies were equal before the step, and differ after it."])

    def _tape(self) -> Space | None:
        """The same gradients where the tape returns them, summed over replicas."""
        subject, baseline = self._experiment.subject(EVEN), self._experiment.baseline(EVEN)
        tolerances = {}
        for key, tolerance in self._space.tolerances.items():
            tape = key_of(Kind.TAPE, self._experiment.about(key).variable)
            if (
                tape in subject.quantities
                and tape in baseline.quantities
                and size(baseline.value(key))
            ):
                part = tolerance / size(baseline.value(key))
                tolerances[tape] = max(part * size(baseline.value(tape)), 1e-30)
        return Space(tolerances) if tolerances else None

    def _depends_on_company(self, space: Space) -> bool:
        if self._experiment.order_matters:
            return False
        return not space.is_zero(self._subject(EVEN) - self._subject(ROUND_ROBIN))

    def _only_replica_that_counts(self) -> str:
        space, ends = self._space, {"first": repeated(0), "last": repeated(self._replicas - 1)}
        apart = self._subject(ends["first"]) - self._subject(ends["last"])
        for name, deal in {} if space.is_zero(apart) else ends.items():
            rest = self._subject(EVEN) - self._subject(deal)
            # Under much noise, the mean of the two could pass for either. And a maximum, or Adam's
            # first update, may be decided by these rows on one replica too.
            if (
                space.is_zero(rest)
                and space.norm(rest) < space.norm(apart) / 10
                and not space.is_zero(self._baseline(EVEN) - self._baseline(deal))
            ):
                return name
        return ""

    def _on_equal_shares(self) -> list[Diagnosis]:
        space = self._space
        if which := self._only_replica_that_counts():
            evidence = f"The result is the same whatever rows any but the {which} replica has."
            return [Diagnosis("unaggregated" if self._descends else "one-replica", [evidence])]

        tape = self._tape() if self._descends else None
        dependent = self._depends_on_company(space)
        if tape and self._is_clipped(tape, dependent):
            return [_CLIPPING, *_faults(self._steady(tape, repeated))]

        if tape and dependent and self._clips and self._depends_on_company(tape):
            return self._behind_clipping(tape)

        steady = self._steady(space, repeated)
        if tape and not dependent and not (steady and self._is_plain(steady)):
            # Clipping after aggregation distorts a fault that is plain before it.
            before = self._steady(tape, repeated)
            if before and before.cause and self._is_plain(before):
                return [Diagnosis(before.cause, before.evidence)]
        if steady and not dependent:
            rest = self._subject(EVEN) - steady.factor * self._baseline(EVEN) - steady.extra
            dependent = not space.is_zero(rest)
        if not dependent:
            return _faults(steady or self._term())
        is_scaled = steady and steady.cause == "metric-scale" and self._is_plain(steady)
        if steady and is_scaled and self._is_of_each(steady.factor):
            evidence = "It is made of what each replica's rows give by themselves."
            return [replace(steady, evidence=[*steady.evidence, evidence])]
        if not steady or steady.cause:
            steady = self._steady_when_coupled(space, steady)
        return [*_faults(steady), *self._local(space)]

    def _behind_clipping(self, tape: Space) -> list[Diagnosis]:
        """Clipping distorts what the tape shows plainly, and may be a second fault itself."""
        space, steady = self._space, self._steady(tape, repeated)
        subject, baseline = self._subject(repeated(0)), self._baseline(repeated(0))
        if steady and not steady.cause:
            too_early = not space.is_zero(subject - baseline)
        else:  # A sum that is clipped cannot be several times the bound.
            at_bound = space.norm(baseline) < 0.99 * tape.norm(baseline)
            too_early = at_bound and space.is_zero(subject - self._replicas * baseline)
            steady = self._steady_when_coupled(tape, steady)
        return [*_faults(steady), *self._local(tape), *[_CLIPPING] * too_early]

    def _is_plain(self, found: Diagnosis) -> bool:
        return found.factor == 1 or self._is_replica_factor(found.factor)

    def _is_clipped(self, tape: Space, dependent: bool) -> bool:
        if dependent:
            return not self._depends_on_company(tape)
        # Where every part is cut to the bound, it no longer matters which rows it came from.
        baseline = self._experiment.baseline(EVEN)
        applied, taped = self._space.norm(Vector.of(baseline)), tape.norm(Vector.of(baseline))
        return (
            self._clips
            and applied < 0.99 * taped
            and tape.is_zero(self._subject(EVEN) - self._baseline(EVEN))
        )

    def _steady(self, space: Space, reference: Callable[[int], Deal]) -> Diagnosis | None:
        """Fits what replicas with equal rows give. Without a cause, it says that all is well."""
        ends = (0, self._replicas - 1)
        subject_a, subject_b = (self._subject(repeated(replica)) for replica in ends)
        baseline_a, baseline_b = (self._baseline(reference(replica)) for replica in ends)
        if space.is_zero(subject_a - baseline_a) and space.is_zero(subject_b - baseline_b):
            return Diagnosis("")
        of_data = not space.is_zero(baseline_a - baseline_b)
        if (fit := space.fit(subject_a, baseline_a)) and space.is_zero(
            subject_b - fit[0] * baseline_b
        ):
            return self._scale(fit[0], of_data)
        if not of_data or self._kind == Kind.STATE:
            return None
        if space.is_zero(subject_a - baseline_a - (subject_b - baseline_b)):
            extra = subject_a - baseline_a
            part = space.norm(extra) / (space.norm(baseline_a) or math.nan)
            evidence = (
                f"The replicas have an extra term, {part:.2g} times the size of the value on one, "
                "that is the same whatever the data."
            )
            return Diagnosis("regularisation", [evidence], extra=extra)
        if (
            fit := space.fit(subject_a - subject_b, baseline_a - baseline_b)
        ) and self._is_replica_factor(fit[0]):
            found = self._scale(fit[0], of_data)
            lines = [*found.evidence, "That is the part from the data; a constant part is not."]
            return Diagnosis(found.cause, lines, fit[0], subject_a - fit[0] * baseline_a)
        return None

    def _steady_when_coupled(self, space: Space, steady: Diagnosis | None) -> Diagnosis | None:
        """Where rows are compared with one another, repeating them changes one replica's loss."""
        try:
            by_itself = self._steady(space, alone)
        except SideFailed:  # The program needs its static batch size.
            by_itself = None
        if by_itself and not by_itself.cause:
            return None
        plain = [found for found in (by_itself, steady) if found and self._is_plain(found)]
        return plain[0] if plain else None

    def _scale(self, factor: float, of_data: bool) -> Diagnosis:
        if self._kind in (Kind.OPTIMIZER, Kind.STATE, Kind.LOG) and not of_data and factor > 1:
            cause = "counter"
        else:
            cause = "metric-scale" if self._kind in (*LOGGED, Kind.STATE) else "update-scale"
        evidence = f"It is {factor:.4g} times the value on one replica"
        if self._is_replica_factor(factor):
            times = round(max(factor, 1 / factor))
            evidence = f"It is {times} times too {'large' if factor > 1 else 'small'}"
        return Diagnosis(cause, [f"{evidence}, also when all replicas have the same rows."], factor)

    def _term(self) -> Diagnosis | None:
        """Looks for a term that depends on the data, such as an activity penalty."""
        subject, baseline = self._experiment.subject(EVEN), self._experiment.baseline(EVEN)
        keys = list(baseline.keys(Kind.TERM))
        if not self._descends or set(keys) != set(subject.keys(Kind.TERM)):
            return None
        values = [
            (float(both(subject, baseline, key)[0][0]), float(baseline.value(key))) for key in keys
        ]
        wrong = [(a, b) for a, b in values if not math.isclose(a, b, rel_tol=0.01)]
        if not 0 < len(wrong) < len(values):
            return None
        if not all(b and self._is_replica_factor(a / b) for a, b in wrong):
            return None
        evidence = (
            f"One term of the loss adds up to {wrong[0][0]:.6g} over the replicas, and is "
            f"{wrong[0][1]:.6g} on one. Its other terms agree."
        )
        return Diagnosis("regularisation", [evidence])

    def _of_each(self) -> list[Vector]:
        """What the baseline makes of each replica's rows."""
        return [self._baseline(repeated(replica)) for replica in range(self._replicas)]

    def _is_of_each(self, factor: float) -> bool:
        """Whether the replicas give `factor` times the mean of their own results."""
        mean = 1 / self._replicas * sum(self._of_each(), Vector())
        return self._space.is_zero(self._subject(EVEN) - factor * mean)

    def _local(self, space: Space) -> list[Diagnosis]:
        """Explains a result that depends on which rows share a replica."""
        company = "The result depends on which rows share a replica."
        parts = self._of_each()
        mean = 1 / self._replicas * sum(parts, Vector())
        if self._kind in LOGGED and self._is_of_each(1):
            evidence = "It equals the plain mean of what each replica's rows give by themselves."
            return [Diagnosis("metric-average", [evidence])]
        if space.is_zero(self._baseline(EVEN) - mean) or not (
            self._descends or self._kind in (*LOGGED, Kind.STATE)
        ):
            return [Diagnosis("unexplained", [company])]
        shares = space.fit(self._baseline(EVEN), *parts) if self._descends else None
        if shares and min(shares) > -0.01 and math.isclose(sum(shares), 1, abs_tol=0.01):
            evidence = (
                "On one replica, the replicas' rows count in the proportions "
                f"{' : '.join(f'{abs(share):.3f}' for share in shares)}. The replicas each divide "
                "by their own total, and so count alike."
            )
            return [Diagnosis("per-replica-weights", [company, evidence])]
        evidence = "On one replica, a row's result depends on the other rows of the whole batch."
        return [Diagnosis("local-statistics", [company, evidence])]


def _faults(found: Diagnosis | None) -> list[Diagnosis]:
    return [found] if found and found.cause else []
