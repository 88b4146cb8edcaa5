"""The collectives: each checks its arguments, cuts arrays into chunks and runs a schedule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distcheck.reference.collectives import ring
from distcheck.reference.collectives.schedule import execute

Array = NDArray[Any]

_OPS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_ALGORITHMS = ("auto", "ring")


def all_reduce(
    values: Sequence[ArrayLike],
    op: str = "sum",
    *,
    algorithm: str = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives every rank the element-wise `sum`, `mean`, `prod`, `min` or `max` over all ranks.

    Results keep the dtype of the inputs, except that the mean of integers is float64.
    """
    if op not in _OPS:
        raise ValueError(f"unknown op {op!r}: choose from {', '.join(_OPS)}")
    arrays = _inputs(values, algorithm)
    _require_equal("shape", [array.shape for array in arrays])
    ranks, shape, dtype = len(arrays), arrays[0].shape, arrays[0].dtype
    if dtype.kind not in "iufc" and dtype.name != "bfloat16":
        raise TypeError(f"all_reduce needs numbers, not {dtype}")
    working = dtype
    if op == "mean":
        dtype = np.dtype("float64") if dtype.kind in "iu" else dtype
        # A 16-bit sum overflows long before the mean does.
        working = np.dtype("float32") if dtype.itemsize == 2 else dtype
    _check_out(out, arrays, shape, dtype)

    flat = (array.astype(working, copy=False).ravel() for array in arrays)
    held = [dict(enumerate(np.array_split(array, ranks))) for array in flat]
    with np.errstate(over="ignore", invalid="ignore"):
        execute(ring.all_reduce(ranks), held, _OPS[op])
        totals = [_join(chunks, 0) for chunks in held]
        if op == "mean":
            totals = [total / ranks for total in totals]
    return _deliver([total.astype(dtype, copy=False).reshape(shape) for total in totals], out)


def all_gather(
    values: Sequence[ArrayLike],
    axis: int = 0,
    *,
    algorithm: str = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives every rank all arrays joined along `axis`, in rank order. Their lengths may differ."""
    arrays = _inputs(values, algorithm)
    _require_equal("number of axes", [array.ndim for array in arrays])
    if not -arrays[0].ndim <= axis < arrays[0].ndim:
        raise ValueError(f"arrays of shape {arrays[0].shape} have no axis {axis}")
    axis %= arrays[0].ndim
    _require_equal("shape off the axis", [a.shape[:axis] + a.shape[axis + 1 :] for a in arrays])
    held = [{rank: array} for rank, array in enumerate(arrays)]
    execute(ring.all_gather(len(arrays)), held)
    results = [_join(chunks, axis) for chunks in held]
    _check_out(out, arrays, results[0].shape, results[0].dtype)
    return _deliver(results, out)


def broadcast(
    values: Sequence[ArrayLike],
    root: int = 0,
    *,
    algorithm: str = "auto",
    out: Sequence[Array] | None = None,
) -> list[Array]:
    """Gives every rank the array of rank `root`."""
    arrays = _inputs(values, algorithm)
    _require_equal("shape", [array.shape for array in arrays])
    if not 0 <= root < len(arrays):
        raise ValueError(f"root {root} is not one of the {len(arrays)} ranks")
    _check_out(out, arrays, arrays[0].shape, arrays[0].dtype)
    held = [{0: array} for array in arrays]
    execute(ring.broadcast(len(arrays), root), held)
    return _deliver([chunks[0].copy() for chunks in held], out)


def _inputs(values: Sequence[ArrayLike], algorithm: str) -> list[Array]:
    if algorithm not in _ALGORITHMS:
        raise ValueError(f"unknown algorithm {algorithm!r}: choose from {', '.join(_ALGORITHMS)}")
    arrays = [np.asarray(value) for value in values]
    if not arrays:
        raise ValueError("a collective needs at least one rank")
    _require_equal("dtype", [array.dtype for array in arrays])
    return arrays


def _require_equal(what: str, found: Sequence[object]) -> None:
    for rank, item in enumerate(found):
        if item != found[0]:
            raise ValueError(f"the {what} is {found[0]} on rank 0 but {item} on rank {rank}")


def _check_out(
    out: Sequence[Array] | None, inputs: list[Array], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> None:
    if out is None:
        return
    if len(out) != len(inputs):
        raise ValueError(f"out has {len(out)} arrays for {len(inputs)} ranks")
    for rank, array in enumerate(out):
        fits = isinstance(array, np.ndarray) and (array.shape, array.dtype) == (shape, dtype)
        if not fits or not array.flags.writeable:
            raise ValueError(f"out[{rank}] must be a writable {dtype} array of shape {shape}")
        if any(np.shares_memory(array, other) for other in [*inputs, *out[:rank]]):
            raise ValueError(f"out[{rank}] overlaps an input or another output")


def _join(chunks: dict[int, Array], axis: int) -> Array:
    return np.concatenate([chunks[index] for index in sorted(chunks)], axis)


def _deliver(results: list[Array], out: Sequence[Array] | None) -> list[Array]:
    if out is None:
        return results
    for target, result in zip(out, results, strict=True):
        target[...] = result
    return list(out)
