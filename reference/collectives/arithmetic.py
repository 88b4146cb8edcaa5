"""What each op computes, and in which dtype."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from distcheck.reference.collectives import arguments
from distcheck.reference.collectives.arguments import DType

OPS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


@dataclass(frozen=True)
class Arithmetic:
    op: str
    combine: np.ufunc
    is_mean: bool
    result: DType
    wide: DType
    """The result's dtype, or float32 in place of a 16-bit float."""

    @property
    def partial(self) -> DType:
        """The dtype in which partial results travel. A 16-bit sum overflows before its mean."""
        return self.wide if self.is_mean else self.result


def arithmetic(op: str, dtype: DType) -> Arithmetic:
    return _arithmetic(arguments.choice("op", op, OPS), dtype)


@functools.lru_cache(maxsize=256)
def _arithmetic(op: str, dtype: DType) -> Arithmetic:
    if dtype.kind not in "iufc" and dtype.name != "bfloat16":
        raise TypeError(f"a reduction needs numbers, not {dtype}")
    integers = dtype.kind in "iu"
    result = np.dtype("float64") if integers and op == "mean" else dtype
    wide = np.dtype("float32") if dtype.itemsize == 2 and not integers else result
    return Arithmetic(op, OPS[op], op == "mean", result, wide.newbyteorder("="))
