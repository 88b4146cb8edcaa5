"""Random numbers that depend on nothing but a seed and the row that they belong to."""

from __future__ import annotations

from typing import Literal

import ml_dtypes
import numpy as np

from distcheck.adapters.probe.archive import Array
from distcheck.adapters.probe.protocol import DrawLayout

Distribution = Literal["uniform", "integers", "normal", "truncated"]


def noise(
    distribution: Distribution,
    like: Array,
    bounds: list[Array],
    layout: DrawLayout,
    rows: list[int],
    seed: list[int],
) -> Array:
    """Returns an array of the shape and dtype of `like`. `bounds` are those of integers."""

    def sample(shape: tuple[int, ...], *row: int) -> Array:
        generator = np.random.default_rng([*seed, len(row), *row])
        return _sample(generator, distribution, shape, like, bounds).astype(like.dtype)

    if layout.kind == "shared" or not like.size:
        return sample(like.shape)
    length, *rest = np.moveaxis(like, layout.axes[0], 0).shape
    if layout.kind == "alike" or not rows or length % len(rows):
        one = tuple(1 if axis in layout.axes else size for axis, size in enumerate(like.shape))
        return np.broadcast_to(sample(one), like.shape).copy()
    each = [sample((length // len(rows), *rest), row) for row in rows]
    values = np.stack(each, axis=int(layout.kind == "tiles")).reshape(length, *rest)
    return np.ascontiguousarray(np.moveaxis(values, 0, layout.axes[0]))


def _sample(
    generator: np.random.Generator,
    distribution: Distribution,
    shape: tuple[int, ...],
    like: Array,
    bounds: list[Array],
) -> Array:
    if distribution == "integers":
        return np.asarray(generator.integers(bounds[0], bounds[1], shape))
    if distribution == "uniform":  # As TensorFlow's, it is exact in its dtype, and so never 1.
        steps = 2 ** int(ml_dtypes.finfo(like.dtype).nmant)
        return np.asarray(generator.integers(steps, size=shape) / steps)
    values = np.asarray(generator.standard_normal(shape))
    while distribution == "truncated" and (far := np.abs(values) >= 2).any():
        values[far] = generator.standard_normal(far.sum())
    return values
