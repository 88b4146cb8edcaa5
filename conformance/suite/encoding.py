"""Turns what a check saw into plain data, in the form that `reports.values` describes."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

LARGE = 4096
"""A tensor with more elements is recorded as a digest and a few of its values."""


class Replicas(list[Any]):
    """One value for each global replica id."""


def encode(value: Any, other: Any) -> Any:
    """Encodes `value` for comparison with `other`. Against Python values, its dtype is left out."""
    if isinstance(value, np.ndarray | np.generic):
        if type(other) in (bool, int, float, str, list) and value.size <= LARGE:
            return encode(np.asarray(value).tolist(), other)
        return _tensor(np.asarray(value), other)
    if isinstance(value, Mapping):
        others = other if isinstance(other, Mapping) else {}
        return {"dict": {str(key): encode(value[key], others.get(key)) for key in sorted(value)}}
    if isinstance(value, list | tuple):
        alike = isinstance(other, list | tuple) and len(other) == len(value)
        parts = [encode(part, other[i] if alike else None) for i, part in enumerate(value)]
        if isinstance(value, Replicas):
            return {"replicas": parts}
        return {"tuple": parts} if isinstance(value, tuple) else parts
    return _scalar(value)


def _scalar(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, complex):
        return str(value + 0)  # Adding zero turns -0 into 0.
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    return f"a {type(value).__name__}"


def _tensor(array: Any, other: Any) -> Any:
    dtype = "string" if array.dtype.kind in "OSU" else array.dtype.name
    flat = (array.astype("float32") if dtype == "bfloat16" else array).ravel()
    found = {"tensor": dtype, "shape": list(array.shape)}
    if flat.size > LARGE:
        data = repr(flat.tolist()).encode() if dtype == "string" else (flat + 0).tobytes()
        found |= {"digest": hashlib.sha256(data).hexdigest()[:16], "offset": 0}
        if isinstance(other, np.ndarray) and array.shape == other.shape:
            found["offset"] = offset = int(np.argmax(flat != other.ravel()))
            flat = flat[offset:]
        flat = flat[:8]
    return found | {"values": [_scalar(item) for item in flat.tolist()]}


def same(left: Any, right: Any, bound: float = 0.0) -> bool:
    """Compares two encoded values. NaN and infinity are strings, and so compare by position."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            same(left[key], right[key], 0.0 if key == "shape" else bound) for key in left
        )
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right, [bound] * len(left)))
    if bound and isinstance(left, int | float) and isinstance(right, int | float):
        return abs(left - right) <= bound
    return bool(left == right)
