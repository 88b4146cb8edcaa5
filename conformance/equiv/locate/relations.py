"""How a tensor of the replicas corresponds to the baseline's.

In a correct step, the baseline's tensor is the replicas' joined by rows, or their sum or mean.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distcheck.adapters.probe.archive import Array


class Profile(NamedTuple):
    """The summary that the probe has kept of a tensor, in place of its values."""

    shape: tuple[int, ...]
    mass: float
    """The sum of its absolute values."""
    along: list[Array]
    """For each axis, a vector that is linear in the tensor."""

    @classmethod
    def of(cls, arrays: list[Array]) -> Profile | None:
        return cls(tuple(arrays[0].tolist()), float(arrays[1]), arrays[2:]) if arrays else None


@dataclass(frozen=True)
class Relation:
    """How the replicas' parts of a tensor compare with the baseline's tensor."""

    by_rows: bool
    """Whether the replicas share the tensor out. If not, each has the baseline's shape."""
    error: float
    """How far the replicas' parts, joined or added up, are from the baseline's tensor times a
    power of the replica count. It is a part of the norm."""
    factor: float
    """The replicas' mass together, over the baseline's. NaN if there is none."""


def relate(parts: list[Profile], whole: Profile, replicas: int, rows: int) -> Relation:
    """`rows` is the size of the global batch."""
    mass = sum(part.mass for part in parts)
    factor = mass / whole.mass if 0 < whole.mass < math.inf else math.nan
    if any(len(part.shape) != len(whole.shape) for part in parts):
        return Relation(True, math.inf, factor)
    axes = [n for n, size in enumerate(whole.shape) if any(p.shape[n] != size for p in parts)]
    if not axes:
        total = np.sum([np.concatenate(part.along) for part in parts], 0)
        return Relation(False, _error(total, np.concatenate(whole.along), replicas), factor)
    joined = np.concatenate([part.along[axes[0]] for part in parts])
    expected = whole.along[axes[0]]
    if len(axes) > 1 or len(joined) != len(expected):
        return Relation(True, math.inf, factor)
    if len(expected) != rows:  # A row's entries may lie together, or the batch comes several times.
        joined, expected = np.sort(joined), np.sort(expected)
    return Relation(True, _error(joined, expected, replicas), factor)


def _error(got: Array, expected: Array, replicas: int) -> float:
    if not np.array_equal(finite := np.isfinite(expected), np.isfinite(got)):
        return math.inf
    got, expected = got[finite].astype(np.float64), expected[finite].astype(np.float64)
    if not (norm := np.linalg.norm(expected)):
        return math.inf if got.any() else 0.0
    factors = [float(replicas) ** power for power in range(-2, 3)]
    return float(min(np.linalg.norm(got / factor - expected) for factor in factors) / norm)
