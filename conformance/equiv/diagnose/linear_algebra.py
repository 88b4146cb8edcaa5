"""Linear algebra over outcomes, one quantity at a time, so that memory stays small."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from distcheck.adapters.probe.archive import Array
from distcheck.conformance.equiv.measure.arrays import require_one_shape
from distcheck.conformance.equiv.measure.outcome import Outcome


@dataclass(frozen=True)
class Vector:
    """A linear combination of outcomes."""

    terms: tuple[tuple[float, Outcome], ...] = ()

    @classmethod
    def of(cls, outcome: Outcome) -> Vector:
        return cls(((1.0, outcome),))

    def __add__(self, other: Vector) -> Vector:
        return Vector(self.terms + other.terms)

    def __sub__(self, other: Vector) -> Vector:
        return self + -1 * other

    def __rmul__(self, factor: float) -> Vector:
        return Vector(tuple((factor * weight, outcome) for weight, outcome in self.terms))

    def value(self, key: str) -> Array:
        total = np.zeros(())
        for weight, outcome in self.terms:
            part = np.asarray(np.multiply(outcome.value(key), weight, dtype=float))
            require_one_shape([total, part])
            total = np.asarray(total + part)
        return total


@dataclass(frozen=True)
class Space:
    """Some quantities, each with the norm below which it counts as zero."""

    tolerances: Mapping[str, float]

    def _gram(self, *vectors: Vector) -> Array:
        """The vectors' inner products, in units of the tolerances and averaged over quantities."""
        gram = np.zeros((len(vectors), len(vectors)))
        with np.errstate(all="ignore"):
            for key, tolerance in self.tolerances.items():
                require_one_shape(values := [vector.value(key) for vector in vectors])
                rows = np.reshape(np.broadcast_arrays(*values), (len(vectors), -1)) / tolerance
                gram += rows @ rows.T
        return gram / len(self.tolerances)

    def is_zero(self, vector: Vector) -> bool:
        return bool(self._gram(vector)[0, 0] <= 1)

    def fit(self, target: Vector, *basis: Vector) -> list[float] | None:
        """Returns the factors with which `basis` adds up to `target`, if there are any."""
        gram = self._gram(target, *basis)
        if not np.isfinite(gram).all():
            return None
        factors = np.linalg.lstsq(gram[1:, 1:], gram[1:, 0], rcond=None)[0]
        return factors.tolist() if gram[0, 0] - factors @ gram[1:, 0] <= 1 else None

    def norm(self, vector: Vector) -> float:
        return math.hypot(*(np.linalg.norm(vector.value(key)) for key in self.tolerances))
