"""What one step gave on one side, and the distance between two such things."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distcheck.adapters.probe import archive
from distcheck.adapters.probe.archive import Archive, Array, distinct
from distcheck.adapters.probe.protocol import SHARED, Kind, Quantity, RandomDraw, Scalar, Shards

PER_REPLICA = (Kind.RETURNED, Kind.PRIVATE)
_SUMMED = (Kind.TAPE, Kind.TERM)
_LEAST_SQUARE = 1e-25
"""A smaller sum of squares may have lost terms to underflow in float32."""


class ShapesDiffer(Exception):
    """Values cannot be combined, since their shapes depend on the rows that they were made of."""


def require_one_shape(values: Iterable[Array]) -> None:
    """A single number goes with any shape."""
    if len({value.shape for value in values if value.size != 1}) > 1:
        raise ShapesDiffer


def _row_mean(parts: list[Array], sizes: list[int]) -> Any:
    pairs = zip(parts, sizes, strict=False)
    return sum(part * size for part, size in pairs if size) / sum(sizes)


# Nothing says how a loop's driver combines what the replicas return, so any of these will do.
COMBINATIONS: dict[str, Callable[[list[Array], list[int]], Any]] = {
    "sum": lambda parts, sizes: np.sum(parts, 0),
    "mean": _row_mean,
    "plain mean": lambda parts, sizes: np.mean(parts, 0),
    "maximum": lambda parts, sizes: np.max(parts, 0),
    "minimum": lambda parts, sizes: np.min(parts, 0),
    "concatenation": lambda parts, sizes: np.concatenate(parts),
    "elements": lambda parts, sizes: np.concatenate([part.ravel() for part in parts]),
}


def wide(array: Any) -> Array:
    """Returns real numbers that can be subtracted. In float32, near ones differ exactly."""
    array = np.asarray(array)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    return array if array.dtype == np.float32 else np.asarray(array, np.float64)


def size(array: Array) -> float:
    """The Euclidean norm of the finite elements."""
    total = float(np.vdot(array, array))
    if _LEAST_SQUARE < total < math.inf or not array.any():
        return math.sqrt(total)
    return float(np.linalg.norm(_finite(array).astype(np.float64)))


def is_finite(array: Array) -> bool:
    return bool(np.isfinite(np.vdot(array, array)) or np.isfinite(array).all())


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0.0)


def difference(got: Array, expected: Array) -> Array | None:
    """Returns None if the shapes differ, or the places of NaNs and infinities."""
    if got.shape != expected.shape:
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        result: Array = np.asarray(got - expected)
    if is_finite(result):
        return result
    return _finite(result) if np.array_equal(np.isfinite(got), np.isfinite(expected)) else None


def distance(got: Array, expected: Array) -> float:
    found = difference(got, expected)
    return math.inf if found is None else size(found)


def changed(state: Archive, path: str, change: Callable[[str, Array], Array]) -> Archive:
    """Writes a copy of `state` in which each value has gone through `change`."""
    keys = [key for key in state.members if key.startswith(SHARED)]
    archive.write(path, ((key, [change(key, state.get(key)[0])]) for key in keys))
    return Archive(path)


@dataclass
class Outcome:
    archives: list[Archive]
    """One for each process."""
    quantities: dict[str, Quantity]
    draws: dict[str, RandomDraw]
    start: Archive
    own: dict[str, Scalar]
    rows: Shards
    combinations: dict[str, str] = field(default_factory=dict)
    """How the values are combined of which each replica has its own."""

    def keys(self, *kinds: Kind) -> Iterator[str]:
        return (key for key, about in self.quantities.items() if about.kind in kinds)

    @property
    def descent(self) -> Kind:
        """Without an optimizer, the change of a weight is all there is to see of its gradient."""
        return Kind.GRADIENT if any(self.keys(Kind.GRADIENT)) else Kind.WEIGHT

    def stored(self, key: str) -> list[Array]:
        return [array for archive in self.archives for array in archive.get(key)]

    def before(self, key: str) -> Array:
        return wide(self.own[key] if key in self.own else self.start.get(key)[0])

    def copies(self, key: str) -> list[Array]:
        """A quantity's value, or a variable's change: once, or for each copy if they differ."""
        if key not in self.quantities:
            return []
        kind, arrays = self.quantities[key].kind, self.stored(key)
        if kind in _SUMMED:
            return [wide(sum(arrays))]
        if kind in PER_REPLICA:
            return [self.combined(key, self.combinations.get(key, "sum"))]
        values = [wide(array) for array in distinct(arrays)]
        if kind == Kind.PREDICTION:
            return [self._in_drawn_order(value) for value in values]
        return [value - self.before(key) for value in values] if kind in SHARED else values

    def value(self, key: str) -> Array:
        """The first copy's. A gradient that never came is zero."""
        return (self.copies(key) or [np.zeros(())])[0]

    def combined(self, key: str, how: str) -> Array:
        parts = [wide(array) for array in self.stored(key)]
        if len(parts) > 1:
            try:
                parts = [wide(COMBINATIONS[how](parts, [len(rows) for rows in self.rows]))]
            except ValueError:  # That is how NumPy refuses to stack or to join them.
                raise ShapesDiffer from None
        return self._in_drawn_order(parts[0]) if how == "concatenation" else parts[0]

    def _in_drawn_order(self, array: Array) -> Array:
        order = [row for rows in self.rows for row in rows]
        return (
            array[np.argsort(order, kind="stable")] if array.shape[:1] == (len(order),) else array
        )

    def remove(self) -> None:
        for stored in self.archives:
            stored.remove()


def both(subject: Outcome, baseline: Outcome, key: str) -> tuple[list[Array], Array]:
    """Returns the copies on one side and the value on the other, with zeros for what is missing."""
    copies, values = subject.copies(key), baseline.copies(key)
    if len(values) > 1:  # The baseline has copies too, and each must come apart alike.
        return [np.stack((copies * len(values))[: len(values)] or values)], np.stack(values)
    zeros = [] if copies and values else [np.zeros_like((copies or values or [np.zeros(())])[0])]
    return copies or zeros, (values or zeros)[0]
