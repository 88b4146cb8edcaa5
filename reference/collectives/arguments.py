"""Checks of the collectives' arguments. All of them run before anything is written."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

COLLECTIVES = (
    "all_reduce",
    "reduce",
    "reduce_scatter",
    "broadcast",
    "all_gather",
    "all_to_all",
    "permute",
)
"""Those that have schedules of their own. A sparse all-reduce runs an all-gather."""


def choice(what: str, given: str, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise ValueError(f"unknown {what} {given!r}: choose from {', '.join(choices)}")
    return given


def rank_count(given: object) -> int:
    if not isinstance(given, Integral) or int(given) < 1:
        raise ValueError(f"a collective needs at least one rank, not {given!r}")
    return int(given)


def rank(what: str, given: object, ranks: int) -> int:
    if not isinstance(given, Integral) or not 0 <= int(given) < ranks:
        raise ValueError(f"{what} {given!r} is not one of the {ranks} ranks")
    return int(given)


def axis(given: object, shape: Shape) -> int:
    if not isinstance(given, Integral) or not -len(shape) <= int(given) < len(shape):
        raise ValueError(f"arrays of shape {shape} have no axis {given!r}")
    return int(given) % len(shape)


def pairs(given: Iterable[tuple[int, int]], ranks: int) -> tuple[tuple[int, int], ...]:
    sources: dict[int, int] = {}
    for pair in given:
        if np.shape(pair) != (2,):
            raise ValueError(f"each pair must be (source, target), not {pair!r}")
        source, target = rank("source", pair[0], ranks), rank("target", pair[1], ranks)
        if target in sources:
            raise ValueError(f"rank {target} is the target of two pairs")
        sources[target] = source
    return tuple((source, target) for target, source in sources.items())


def arrays(values: Iterable[ArrayLike], *, same_shape: bool = True) -> list[Array]:
    found = [np.asarray(value) for value in values]
    if not found:
        raise ValueError("a collective needs at least one rank")
    require_equal("dtype", [array.dtype for array in found])
    if same_shape:
        require_equal("shape", [array.shape for array in found])
    return found


def require_equal(what: str, found: Sequence[object]) -> None:
    for index, item in enumerate(found):
        if item != found[0]:
            raise ValueError(f"the {what} is {found[0]} on rank 0 but {item} on rank {index}")


def outputs(
    out: Iterable[Array] | None, inputs: Sequence[Array], results: Sequence[tuple[Shape, DType]]
) -> list[Array]:
    """Returns an array for each of `results`: those of `out` if they will do, or else new ones."""
    if out is None:
        return [np.empty(shape, dtype) for shape, dtype in results]
    given = list(out)
    if len(given) != len(results):
        raise ValueError(f"out has {len(given)} arrays for {len(results)} ranks")
    for index, (array, (shape, dtype)) in enumerate(zip(given, results, strict=True)):
        fits = isinstance(array, np.ndarray) and (array.shape, array.dtype) == (shape, dtype)
        if not fits or not array.flags.writeable:
            raise ValueError(f"out[{index}] must be a writable {dtype} array of shape {shape}")
    _require_apart(given, inputs)
    return given


def output(out: Array | None, value: Array, shape: Shape, dtype: DType) -> Array:
    """Likewise, for a process that has one rank."""
    if out is None:
        return np.empty(shape, dtype)
    if type(out) is np.ndarray and out.shape == shape and out.dtype == dtype:
        flags = out.flags
        if flags.writeable and flags.c_contiguous and not np.may_share_memory(out, value):
            return out
    return outputs([out], [value], [(shape, dtype)])[0]


def _require_apart(out: Sequence[Array], inputs: Sequence[Array]) -> None:
    # Arrays that own their memory overlap only themselves, which saves trying every pair.
    owners = all(array.flags.owndata for array in [*inputs, *out])
    if owners and len({*map(id, out)} - {*map(id, inputs)}) == len(out):
        return
    for index, array in enumerate(out):
        if any(np.shares_memory(array, other) for other in [*inputs, *out[:index]]):
            raise ValueError(f"out[{index}] overlaps an input or another output")
        steps = zip(array.strides, array.shape, strict=True)
        if array.size and any(abs(stride) < array.itemsize for stride, n in steps if n > 1):
            raise ValueError(f"out[{index}] overlaps itself")
