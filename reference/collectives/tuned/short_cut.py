"""A short cut for the usual all-reduce, which saves making a plan: most of a small call's time.

It rejects nothing. Unless it sees at a glance that all is in order, it leaves the call to the plan
and its checks. It gives the same bits as `blocks`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.arithmetic import OPS, arithmetic
from distcheck.reference.collectives.tuned.blocks import BLOCK_BYTES, reduce_into

_UFUNCS = {op: ufunc for op, ufunc in OPS.items() if op != "mean"}
_DTYPES = frozenset(map(np.dtype, "bBhHiIlLqQfdgFDG"))
"""Those that are reduced as they are, which 16-bit floats are not."""


@np.errstate(all="ignore")  # Overflow and NaN are results.
def all_reduce(values: Any, op: Any, out: Any) -> list[Array] | None:
    if type(values) is not list or len(values) < 2 or type(op) is not str or op not in _UFUNCS:
        return None
    first = values[0]
    if type(first) is not ndarray or first.dtype not in _DTYPES:
        return None
    shape, dtype = first.shape, first.dtype
    if out is not None and (type(out) is not list or len(out) != len(values)):
        return None
    for array in values + (out or []):
        if type(array) is not ndarray or array.dtype is not dtype or array.shape != shape:
            return None
    if out is None:
        out = [np.empty(shape, dtype) for _ in values]
    elif not _will_do(out, values):
        return None
    if first.nbytes > BLOCK_BYTES:
        reduce_into(out, values, arithmetic(op, dtype))
        return [*out]
    combine, total = _UFUNCS[op], out[0]
    combine(first, values[1], out=total)
    for array in values[2:]:
        combine(total, array, out=total)
    for array in out[1:]:
        array[...] = total
    return [*out]


def _will_do(out: list[Any], values: list[Array]) -> bool:
    """An array that owns its memory overlaps only itself and its views."""
    taken = set()
    for array in values:
        if (owner := array.base) is None:
            owner = array
        if type(owner) is not ndarray or not owner.flags.owndata:
            return False
        taken.add(id(owner))
    for array in out:
        flags = array.flags
        if not (flags.owndata and flags.writeable) or id(array) in taken:
            return False
        taken.add(id(array))
    return True
