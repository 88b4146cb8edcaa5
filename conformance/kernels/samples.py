"""Inputs for a kernel on arrays. No order of reducing them overflows, so any order is right."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distcheck.conformance.checks.support.samples import numpy_dtype
from distcheck.reference.collectives.arguments import Array, DType, Shape
from distcheck.reference.collectives.oracle import precision

Random = np.random.Generator

_PLAIN_COLUMNS = 18

_LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "C order": lambda array: array,
    "Fortran order": lambda array: array.copy("F"),
    "strided": lambda array: np.stack([array, np.ones_like(array)], -1)[..., 0],
    "reversed": lambda array: np.flip(np.flip(array).copy()) if array.ndim else array,
}
LAYOUTS = (*_LAYOUTS, "mixed layouts", "one array on all ranks")


def arrange(array: Array, layout: str, rank: int) -> Array:
    """Returns the same numbers, laid out otherwise in memory."""
    ways = list(_LAYOUTS.values())
    return _LAYOUTS.get(layout, ways[(rank + 1) % len(ways)])(array)


@dataclass(frozen=True)
class Sample:
    ranks: int
    shape: Shape
    dtype: str
    op: str
    numbers: str = "ordinary"
    layout: str = "C order"
    seed: int = 0
    equal_parts: bool = field(default=False, repr=False)
    """Whether the arrays of an all-gather have one length."""

    @property
    def root(self) -> int:
        """The middle rank, except that the shortest arrays have the first and the last."""
        ends: dict[Shape, int] = {(1,): 0, (2,): self.ranks - 1}
        return ends.get(self.shape, self.ranks // 2)

    def draw(self) -> tuple[Array, Array]:
        """Returns a few columns, with a row per rank, and which of them stands at each element.

        The oracle is slow, and this way it needs to see only the columns, however large the shape.
        """
        random = np.random.default_rng(zlib.crc32(repr(self).encode()))
        dtype = numpy_dtype(self.dtype)
        if dtype.kind in "iu":
            columns = _integers(random, self.ranks, dtype, self.op)
        else:
            parts = [self._floats(random, dtype) for _ in range(1 + (dtype.kind == "c"))]
            columns = np.stack(parts, -1).view(dtype)[..., 0]
        if self.layout == "one array on all ranks":
            columns = columns[:1].repeat(self.ranks, 0)
        size, count = math.prod(self.shape), columns.shape[1]
        columns = columns[:, random.permutation(count)[:size]]
        index = random.permutation(size) % count
        return columns, index.reshape(self.shape)

    def _floats(self, random: Random, dtype: DType) -> Array:
        info = precision(dtype)
        with np.errstate(all="ignore"):
            numbers = _ordinary(random, self.ranks, self.op)
            if dtype.kind == "c" and self.op == "prod":
                numbers = numbers * math.sqrt(0.5)  # So that the modulus is near 1.
            if self.op == "sum" and self.layout != "one array on all ranks":
                numbers = _with_few_terms(numbers, info)
            numbers = _NUMBERS[self.numbers](random, numbers, info)
            real: Array = numbers.astype("float32" if info.bits == 16 else info.dtype)
            return real.astype(info.dtype)


def _integers(random: Random, ranks: int, dtype: DType, op: str) -> Array:
    """As large as the result allows, so that a detour through floats loses digits."""
    info, shape = np.iinfo(dtype), (ranks, ranks + _PLAIN_COLUMNS)
    if op != "prod":
        most = max(info.max // ranks, 1) if op == "sum" else info.max
        numbers = random.integers(-most if info.min else 0, most, shape, dtype, endpoint=True)
        if op == "mean":  # A kernel that keeps the dtype is judged where the sum fits it.
            numbers[:, ::2] = numbers[:, ::2].astype(object) // (ranks + 1)
        if info.min:  # A kernel that starts from zero is wrong where all have one sign.
            numbers[:, -2], numbers[:, -1] = np.abs(numbers[:, -2]), -np.abs(numbers[:, -1])
        return numbers
    numbers = random.choice([-1, 1] if info.min else [1], shape).astype(dtype)
    for column in range(shape[1]):  # Three factors, each at most the cube root of the largest.
        for rank in (column, *random.integers(ranks, size=2)):
            numbers[rank % ranks, column] *= dtype.type(random.integers(2, info.max ** (1 / 3)))
    return numbers


def _ordinary(random: Random, ranks: int, op: str) -> Array:
    """Numbers that need every digit of any dtype. Each rank stands out in a column of its own."""
    shape = (ranks, ranks + _PLAIN_COLUMNS)
    fractions = random.random(shape) + random.random(shape).astype(np.longdouble) * 2.0**-53
    signs = random.choice([-1, 1], shape)
    signs[:, -2], signs[:, -1] = 1, -1
    numbers: Array = signs * 2 ** ((2 * fractions - 1) * min(1, 4 / ranks))
    if op != "prod":
        outlier = min(4 * ranks, 256) * (-1 if op == "min" else 1)
        np.fill_diagonal(numbers, np.abs(numbers.diagonal()) * outlier)
    return numbers


def _with_few_terms(numbers: Array, info: Any) -> Array:
    """Sets terms to zero where a sum has so many that its error bound would hide a lost rank.

    Each column keeps a band of ranks, which starts at the one that is its outlier.
    """
    most = 2 ** (int(info.nmant) - 1)  # That many roundings lose about a quarter of the sum.
    if len(numbers) <= most:
        return numbers
    row, column = np.indices(numbers.shape)
    return np.where((row - column) % len(numbers) < most, numbers, 0)


def _cancelling(random: Random, numbers: Array, info: Any) -> Array:
    """Two large terms cancel, and leave the small ones and the digits in which they differ."""
    for column in numbers.T:
        first, second = random.permutation(max(len(column), 2))[:2] % len(column)
        large = np.longdouble(2) ** random.integers(2, info.nmant + 2) * (1 + random.random())
        column[first] += large
        column[second] -= large
    return numbers


def _extreme(random: Random, numbers: Array, info: Any) -> Array:
    """Near both ends of the dtype's range, with room to add them all, and no subnormals."""
    scaled = numbers / np.abs(numbers).sum(0)
    scaled[:, ::2] = np.ldexp(scaled[:, ::2], info.maxexp - 2)
    scaled[:, 1::2] = np.ldexp(numbers[:, 1::2], info.minexp + info.nmant + 2)
    both_signs = np.ldexp(np.abs(numbers[:, :1]) / np.abs(numbers[:, :1]).sum(), info.maxexp - 2)
    return np.concatenate([scaled, both_signs, -both_signs], 1)


def _non_finite(random: Random, numbers: Array, info: Any) -> Array:
    """NaN, infinity and zero on the first, a middle and the last rank, alone and in pairs."""
    ranks, nan, inf = len(numbers), np.nan, np.inf
    columns = [np.full(ranks, same, np.longdouble) for same in (inf, -inf, nan, 0)]
    oddities = [[nan], [inf], [-inf], [0.0], [inf, -inf], [inf, 0.0], [nan, inf]]
    for rank in sorted({0, ranks // 2, ranks - 1}):
        for odd in oddities:
            columns.append(numbers[:, -random.integers(1, _PLAIN_COLUMNS)].copy())
            columns[-1].put(range(rank, rank + len(odd)), odd, mode="wrap")
    return np.column_stack([*columns, numbers[:, -6:]])


_NUMBERS: dict[str, Callable[[Random, Array, Any], Array]] = {
    "ordinary": lambda random, numbers, info: numbers,
    "cancelling": _cancelling,
    "extreme": _extreme,
    "non-finite": _non_finite,
}
