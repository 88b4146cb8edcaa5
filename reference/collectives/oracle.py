"""The exact oracle: reduces in rational numbers, and rounds once. It is slow."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distcheck.reference.collectives import arguments
from distcheck.reference.collectives.arguments import Array, DType
from distcheck.reference.collectives.arithmetic import arithmetic


def exact(values: Sequence[ArrayLike], op: str = "sum") -> Array:
    """Returns the correctly rounded reduction of one array per rank, in the dtype of the result.

    Ties round to even. Sums and products of integers wrap around, as in NumPy.
    """
    arrays = arguments.arrays(values)
    how = arithmetic(op, arrays[0].dtype)
    columns = np.stack([array.ravel() for array in arrays], axis=1)
    with np.errstate(all="ignore"):
        if op in ("min", "max") or how.result.kind in "iu":
            flat = how.combine.reduce(columns, axis=1, dtype=how.wide.type)
        else:
            info = precision(how.result)
            reduce = _complex if how.result.kind == "c" else _real
            flat = np.array([reduce(column, op, info) for column in widen(columns)])
            if how.result.itemsize == 2:  # NumPy has no sure way from longdouble to 16 bits.
                flat = flat.astype("float32")
        result: Array = flat.astype(how.result).reshape(arrays[0].shape)
    return result


def precision(dtype: DType) -> Any:
    """Returns the `finfo` of any float dtype, or of the parts of a complex one."""
    home = importlib.import_module("ml_dtypes") if dtype.name == "bfloat16" else np
    return home.finfo(dtype.type)


def widen(array: Array) -> Array:
    """Returns the same numbers in a dtype that holds all of their kind."""
    if array.dtype.kind in "iu":
        return array
    if array.dtype.itemsize == 2:
        array = array.astype("float32")
    return array.astype(np.clongdouble if array.dtype.kind == "c" else np.longdouble)


def _real(column: Array, op: str, info: Any) -> Any:
    finite = np.isfinite(column)
    if op == "prod":
        # With finite numbers cut down to their signs, no order of multiplying changes the outcome.
        signs = np.where(finite & (column != 0), np.sign(column), column).prod()
        if not finite.all():
            return signs
        return np.copysign(_round(math.prod(_fractions(column), start=Fraction(1)), info), signs)
    if not finite.all():
        return column[~finite].sum()
    if not column.any():
        return np.longdouble(-0.0 if np.signbit(column).all() else 0.0)
    total = sum(_fractions(column), Fraction(0))
    return _round(total / len(column) if op == "mean" else total, info)


def _complex(column: Array, op: str, info: Any) -> Any:
    if op != "prod":
        parts = [_real(column.real, op, info), _real(column.imag, op, info)]
    elif not np.isfinite(column).all():
        parts = [np.nan, np.nan]
    else:
        real, imag = Fraction(1), Fraction(0)
        for a, b in zip(_fractions(column.real), _fractions(column.imag), strict=True):
            real, imag = real * a - imag * b, real * b + imag * a
        parts = [_round(real, info), _round(imag, info)]
    return np.array(parts, np.longdouble).view(np.clongdouble)[0]


def _fractions(column: Array) -> list[Fraction]:
    return [Fraction(*number.as_integer_ratio()) for number in column.tolist()]


def _round(number: Fraction, info: Any) -> Any:
    """Returns the nearest float of the precision `info`, as a longdouble."""
    size = abs(number)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    if size < Fraction(2) ** exponent:
        exponent -= 1
    last_place = max(exponent, int(info.minexp)) - int(info.nmant)
    rounded = np.ldexp(np.longdouble(round(size / Fraction(2) ** last_place)), last_place)
    return -rounded if number < 0 else rounded
