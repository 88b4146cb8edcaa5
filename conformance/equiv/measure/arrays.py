"""Norms and distances of arrays that may hold NaN or infinity, or differ in shape."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from distcheck.adapters.probe.archive import Array

_LEAST_SQUARE = 1e-25
"""A smaller sum of squares may have lost terms to underflow in float32."""


class ShapesDiffer(Exception):
    """Values cannot be combined, since their shapes depend on the rows that they were made of."""


def require_one_shape(values: Iterable[Array]) -> None:
    """A single number goes with any shape."""
    if len({value.shape for value in values if value.size != 1}) > 1:
        raise ShapesDiffer


def as_floats(array: Any) -> Array:
    """Returns real numbers that can be subtracted. float32 stays: near values subtract exactly."""
    array = np.asarray(array)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    return array if array.dtype == np.float32 else np.asarray(array, np.float64)


def norm(array: Array) -> float:
    """The Euclidean norm of the finite elements."""
    total = float(np.vdot(array, array))
    if _LEAST_SQUARE < total < math.inf or not array.any():
        return math.sqrt(total)
    return float(np.linalg.norm(_finite_or_zero(array).astype(np.float64)))


def is_finite(array: Array) -> bool:
    return bool(np.isfinite(np.vdot(array, array)) or np.isfinite(array).all())


def difference(got: Array, expected: Array) -> Array | None:
    """Returns None if the shapes differ, or if NaNs and infinities stand in different places."""
    if got.shape != expected.shape:
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        result: Array = np.asarray(got - expected)
    if is_finite(result):
        return result
    if np.array_equal(np.isfinite(got), np.isfinite(expected)):
        return _finite_or_zero(result)
    return None


def distance(got: Array, expected: Array) -> float:
    apart = difference(got, expected)
    return math.inf if apart is None else norm(apart)


def _finite_or_zero(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0.0)
