"""How far rounding can take a reduction from the exact oracle.

Each operation multiplies its result by some 1 + e, where |e| is at most u, the unit roundoff. A
term of a sum that passes through d additions is therefore off by at most (1 + u)**d - 1 times
itself, and d is at most the depth of the schedule. A product meets all n - 1 errors in any order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distcheck.reference.collectives import arguments
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.arithmetic import arithmetic
from distcheck.reference.collectives.oracle import precision, widen


def error_bound(values: Sequence[ArrayLike], op: str = "sum", *, depth: int | None = None) -> Array:
    """Bounds `|result - exact(values, op)|` for each element, unless a partial result overflows.

    `depth` is that of a schedule's proof. Without it, the bound holds for every order.
    """
    arrays = arguments.arrays(values)
    ranks, how = len(arrays), arithmetic(op, arrays[0].dtype)
    if depth is not None and depth < 0:
        raise ValueError(f"a depth cannot be {depth}")
    if op in ("min", "max") or how.result.kind in "iu":
        return np.zeros(arrays[0].shape, np.longdouble)
    info = precision(how.result)
    unit, least = np.longdouble(0.5) ** (info.nmant + 1), np.longdouble(0.5) ** info.nmant
    least = np.ldexp(least, info.minexp)  # The smallest subnormal: all that an underflow can lose.

    def growth(roundings: float) -> Any:
        return np.expm1((roundings + 1) * np.log1p(unit))  # The oracle rounds once too.

    with np.errstate(all="ignore"):
        sizes = np.abs(widen(np.stack(arrays)) * np.longdouble(1))
        additions = ranks - 1 if depth is None else depth
        if op == "sum":
            bound = growth(additions) * sizes.sum(0)
        elif op == "mean":
            # A division may be a product with a rounded reciprocal. Integers round on the way in.
            roundings = additions + 2 + (arrays[0].dtype.kind in "iu")
            bound = growth(roundings) * (sizes / ranks).sum(0) + ranks * least
        else:
            # A complex product is within sqrt(5) u, and has four real products that can underflow.
            error = growth((ranks - 1) * (math.sqrt(5) if how.result.kind == "c" else 1))
            underflow = 2 * ranks * least * np.maximum(sizes, 1).prod(0)
            bound = error * sizes.prod(0) + (1 + error) * underflow
    return np.where(np.isfinite(sizes).all(0), bound, 0)


def within(got: ArrayLike, expected: ArrayLike, bound: ArrayLike) -> Array:
    """Says for each element whether it is as expected. NaN and infinity must be in place.

    Integers must be equal. Complex numbers that are not finite all count as equal, since
    libraries disagree on their parts.
    """
    a, b = widen(np.asarray(got)), widen(np.asarray(expected))
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":
        return np.asarray(a == b)
    with np.errstate(all="ignore"):
        odd = ~np.isfinite(a) if b.dtype.kind == "c" else (a == b) | np.isnan(a) & np.isnan(b)
        return np.where(np.isfinite(b), np.abs(a - b) <= np.asarray(bound), odd)
