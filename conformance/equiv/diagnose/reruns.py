"""A difference as linear algebra: the step under any sharding is a vector of its quantities."""

from __future__ import annotations

import functools
import math

from distcheck.adapters.probe.protocol import Kind, key_of
from distcheck.conformance.equiv.diagnose.linear_algebra import Space, Vector
from distcheck.conformance.equiv.measure.arrays import norm
from distcheck.conformance.equiv.measure.rounding import Gap
from distcheck.conformance.equiv.results import StepDifference
from distcheck.conformance.equiv.setup.shardings import EQUAL, Sharding

LEFT_OVER = 0.02
"""A pattern fits if it leaves no more than this fraction of the difference, or than noise."""
_MOST_LEFT_OVER = 0.6
"""However large the noise, a pattern must not leave more than this fraction of the difference."""
_LEAST_TOLERANCE = 1e-30


class Reruns:
    """The step of a difference, which is taken again on demand with the rows sharded otherwise."""

    def __init__(self, difference: StepDifference) -> None:
        self.difference, self.experiment = difference, difference.experiment
        self.kind, self.replicas = difference.kind, self.experiment.sides.replicas
        self.space = Space({key: _tolerance(self.experiment.gaps[key]) for key in difference.keys})
        """The quantities that differ."""

    def subject(self, sharding: Sharding) -> Vector:
        return Vector.of(self.experiment.subject(sharding))

    def baseline(self, sharding: Sharding) -> Vector:
        return Vector.of(self.experiment.baseline(sharding))

    @property
    def is_gradient(self) -> bool:
        """Without an optimizer, the change of a weight is all there is to see of its gradient."""
        if self.kind is Kind.WEIGHT:
            return not self.difference.quantity.used_given_gradient
        return self.kind is Kind.GRADIENT

    @functools.cached_property
    def tape(self) -> Space | None:
        """The same gradients as the tape returns them, unclipped and summed over replicas."""
        if not self.is_gradient:
            return None
        subject, baseline = self.experiment.subject(EQUAL), self.experiment.baseline(EQUAL)
        tolerances = {}
        for key, tolerance in self.space.tolerances.items():
            tape_key = key_of(Kind.TAPE, self.experiment.quantity(key).variable)
            is_on_both = tape_key in subject.quantities and tape_key in baseline.quantities
            if is_on_both and (size := norm(baseline.value(key))):
                scaled = tolerance / size * norm(baseline.value(tape_key))
                tolerances[tape_key] = max(scaled, _LEAST_TOLERANCE)
        return Space(tolerances) if tolerances else None


def _tolerance(gap: Gap) -> float:
    for_noise = min(2 * gap.threshold, _MOST_LEFT_OVER * gap.distance)
    left_over = LEFT_OVER * gap.distance if math.isfinite(gap.distance) else 0
    return max(for_noise, left_over, _LEAST_TOLERANCE)
