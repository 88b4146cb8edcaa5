"""What rounding can do to a value, in each dtype."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from distcheck.adapters.probe.archive import Array
from distcheck.adapters.probe.protocol import VariableInfo
from distcheck.conformance.equiv.measure.arrays import norm


class Precision(NamedTuple):
    """The relative amounts that go with a floating-point dtype."""

    roundoff: float
    small_nudge: float
    """If all weights are moved by up to this much, some of them round differently."""
    large_nudge: float
    """If they are moved by up to this much, all of them do."""
    tensor_tolerance: float
    """A tensor inside a step that is off by less than this fraction of its norm is still right."""


FLOAT32 = Precision(2.0**-24, 2.0**-23, 2.0**-16, 1e-4)
PRECISIONS = {
    "bfloat16": Precision(2.0**-8, 2.0**-10, 2.0**-8, 3e-2),
    "float16": Precision(2.0**-11, 2.0**-13, 2.0**-11, 4e-3),
    "float32": FLOAT32,
}
LEAST_FLOOR = 64 * FLOAT32.roundoff
"""A value may be off by this fraction of itself, whatever the measured noise."""
_NOISE_MARGIN = 4
"""A difference must be this many times the measured noise."""
_THREAD_ORDER = 0.001
"""Sums in another order of threads move a result by less than this fraction of its scale."""


@dataclass(frozen=True)
class Gap:
    """How far apart the sides are in one quantity. All numbers are Euclidean norms."""

    distance: float
    size: float
    """Of the baseline's value."""
    scale: float
    """The size at which the value is rounded, which is larger if it is small by cancellation."""
    noise: float
    floor: float
    """What rounding may do, whatever the noise."""

    @property
    def threshold(self) -> float:
        return max(_NOISE_MARGIN * self.noise, self.floor)

    @property
    def repeat_tolerance(self) -> float:
        """How far the value may move when the very same step is taken again."""
        return max(self.floor, _THREAD_ORDER * self.scale)

    @property
    def relative(self) -> float:
        if self.size:
            return self.distance / self.size
        return math.inf if self.distance else 0.0


def is_close_to(constant: float, wanted: float) -> bool:
    """Whether a constant of the step is this number, which float32 may not hold exactly."""
    return math.isclose(constant, wanted, rel_tol=1e-5)


def storage_error(variable: VariableInfo, before: Array) -> float:
    """A change is known only as well as the values before and after it are stored."""
    if variable.is_exact:
        return 0.0
    return 4 * PRECISIONS.get(variable.dtype, FLOAT32).roundoff * norm(before)
