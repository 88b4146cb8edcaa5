"""Finds the error that the subject makes even when all replicas have the same rows.

Then no statistic of a replica differs from the global one. What is left is a wrong factor, or a
term that is counted once for each replica.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from distcheck.adapters.probe.protocol import Kind
from distcheck.conformance.equiv.diagnose.linear_algebra import Space, Vector
from distcheck.conformance.equiv.diagnose.reruns import Reruns
from distcheck.conformance.equiv.measure.outcome import values_to_compare
from distcheck.conformance.equiv.setup.shardings import (
    EQUAL,
    Sharding,
    same_everywhere,
    single_shard,
)
from distcheck.conformance.equiv.setup.side import SideFailed

FACTOR_TOLERANCE = 0.03
_TERM_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class SystematicError:
    """A model of the subject's value: `factor` times the baseline's value, plus `extra`."""

    evidence: list[str] = field(default_factory=list)
    is_a_factor: bool = False
    """If not, the error is an extra term."""
    factor: float = 1.0
    extra: Vector = field(default_factory=Vector)
    depends_on_data: bool = True

    def is_simple(self, replicas: int) -> bool:
        """Whether its factor is one that the replica count explains."""
        return self.factor == 1 or is_replica_factor(self.factor, replicas)

    def predicts(self, reruns: Reruns, sharding: Sharding) -> bool:
        rest = reruns.subject(sharding) - self.factor * reruns.baseline(sharding) - self.extra
        return reruns.space.is_zero(rest)


NO_ERROR = SystematicError()


def is_replica_factor(factor: float, replicas: int) -> bool:
    powers = (replicas**power for power in (1, -1, 2, -2))
    return replicas > 1 and any(math.isclose(factor, p, rel_tol=FACTOR_TOLERANCE) for p in powers)


def fit(
    reruns: Reruns, space: Space, for_baseline: Callable[[int], Sharding] = same_everywhere
) -> SystematicError | None:
    """Returns None if no model fits. It is tried on the first replica's rows, and on the last's."""
    ends = (0, reruns.replicas - 1)
    subject_a, subject_b = (reruns.subject(same_everywhere(replica)) for replica in ends)
    baseline_a, baseline_b = (reruns.baseline(for_baseline(replica)) for replica in ends)
    if space.is_zero(subject_a - baseline_a) and space.is_zero(subject_b - baseline_b):
        return NO_ERROR

    depends_on_data = not space.is_zero(baseline_a - baseline_b)
    factors = space.fit(subject_a, baseline_a)
    if factors and space.is_zero(subject_b - factors[0] * baseline_b):
        return _wrong_factor(factors[0], reruns.replicas, depends_on_data=depends_on_data)
    if not depends_on_data or reruns.kind is Kind.STATE:
        return None

    extra = subject_a - baseline_a
    if space.is_zero(extra - (subject_b - baseline_b)):
        part = space.norm(extra) / (space.norm(baseline_a) or math.nan)
        evidence = (
            f"The replicas have an extra term, {part:.2g} times the size of the value on one, "
            "that is the same whatever the data."
        )
        return SystematicError([evidence], extra=extra)

    factors = space.fit(subject_a - subject_b, baseline_a - baseline_b)
    if factors and is_replica_factor(factors[0], reruns.replicas):
        error = _wrong_factor(factors[0], reruns.replicas, depends_on_data=True)
        return replace(
            error,
            evidence=[*error.evidence, "That is the part from the data; a constant part is not."],
            extra=subject_a - factors[0] * baseline_a,
        )
    return None


def _wrong_factor(factor: float, replicas: int, *, depends_on_data: bool) -> SystematicError:
    size = f"{factor:.4g} times the value on one replica"
    if is_replica_factor(factor, replicas):
        size = f"{round(max(factor, 1 / factor))} times too {'large' if factor > 1 else 'small'}"
    evidence = f"It is {size}, also when all replicas have the same rows."
    return SystematicError(
        [evidence], is_a_factor=True, factor=factor, depends_on_data=depends_on_data
    )


def fit_where_rows_interact(
    reruns: Reruns, space: Space, usual_fit: SystematicError | None
) -> SystematicError | None:
    """Fits the error of a loss that compares rows with one another, as in-batch negatives do.

    To repeat the rows then changes the baseline's loss, so it is also given them only once.
    """
    if usual_fit is NO_ERROR:
        return None
    try:
        on_one_shard = fit(reruns, space, single_shard)
    except SideFailed:  # The program needs its static batch size.
        on_one_shard = None
    for error in on_one_shard, usual_fit:
        if error and error.is_simple(reruns.replicas):
            return error
    return None


def miscounted_term(reruns: Reruns) -> SystematicError | None:
    """Looks for a term of the loss that depends on the data, such as an activity penalty."""
    subject, baseline = reruns.experiment.subject(EQUAL), reruns.experiment.baseline(EQUAL)
    keys = baseline.keys(Kind.TERM)
    if not reruns.is_gradient or set(keys) != set(subject.keys(Kind.TERM)):
        return None
    wrong = []
    for key in keys:
        got, expected = (
            float(values_to_compare(subject, baseline, key)[0][0]),
            float(baseline.value(key)),
        )
        if not math.isclose(got, expected, rel_tol=_TERM_TOLERANCE):
            wrong.append((got, expected))
    if not 0 < len(wrong) < len(keys):
        return None
    if not all(
        expected and is_replica_factor(got / expected, reruns.replicas) for got, expected in wrong
    ):
        return None
    evidence = (
        f"One term of the loss adds up to {wrong[0][0]:.6g} over the replicas, and is "
        f"{wrong[0][1]:.6g} on one. Its other terms agree."
    )
    return SystematicError([evidence])
