"""A reduction for ranks that share one address space.

It sends nothing. Each block of the inputs is reduced while it fits in the cache, and copied from
there to every output, so memory is read once and written once, as for a plain copy. An element is
always reduced in rank order, and the blocks do not depend on the threads that share them out, so
every thread count gives the same bits.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from distcheck.reference.collectives.arguments import Array, DType, Shape
from distcheck.reference.collectives.arithmetic import Arithmetic
from distcheck.reference.collectives.tuned import threads

BLOCK_BYTES = 1 << 19
LINE_BYTES = 64
"""Of a cache line."""
CACHED_BYTES = 32 << 20
"""With more input than this, the outputs are taken to have left the cache. A block is then reduced
in scratch memory and copied, since a copy writes memory without first reading it."""

_local = threading.local()

Block = tuple[Any, ...]
"""An index into an array."""


def reduce_into(outputs: Sequence[Array], inputs: Sequence[Array], how: Arithmetic) -> None:
    """Writes the reduction of `inputs` to each of `outputs`, which overlap nothing."""
    if not inputs[0].size:
        return
    views = _in_memory_order([*inputs, *outputs])
    inputs, outputs = views[: len(inputs)], views[len(inputs) :]
    blocks = _blocks(inputs[0].shape, BLOCK_BYTES // how.wide.itemsize)
    size = inputs[0].nbytes * len(inputs)
    count = min(threads.count_for(size), len(blocks))
    aside = size > CACHED_BYTES or not outputs[0].flags.c_contiguous
    threads.share_out(functools.partial(_deliver, outputs, inputs, how, aside), blocks, count)


def _in_memory_order(arrays: list[Array]) -> list[Array]:
    """Returns views whose last axis is the first array's densest, and flat ones if all allow it."""
    views = [np.asarray(array) for array in arrays]  # A subclass may index in its own way.
    if views[0].ndim == 1:
        return views
    axes = sorted(range(views[0].ndim), key=lambda axis: -abs(views[0].strides[axis]))
    views = [view.transpose(axes) for view in views]
    return [v.reshape(-1) for v in views] if all(v.flags.c_contiguous for v in views) else views


def _blocks(shape: Shape, most: int) -> list[Block]:
    """Cuts `shape` into blocks of at most `most` elements, along as few leading axes as it can."""
    row = math.prod(shape[1:])
    if row > most:
        within = _blocks(shape[1:], most)
        return [(index, *block) for index in range(shape[0]) for block in within]
    rows = most // row
    return [(slice(start, start + rows),) for start in range(0, shape[0], rows)]


@np.errstate(all="ignore")  # Overflow and NaN are results. The setting is per thread.
def _deliver(
    outputs: Sequence[Array], inputs: Sequence[Array], how: Arithmetic, aside: bool, block: Block
) -> None:
    """Reduces one block, in scratch memory if `aside` and else in the first output."""
    targets = [array[block] for array in outputs]
    total = _scratch(targets[0].shape, how.result) if aside else targets.pop(0)
    reduce_block(total, [array[block] for array in inputs], how)
    for target in targets:
        target[...] = total


def _scratch(shape: Shape, dtype: DType) -> Array:
    """This thread's own, which stays in its cache, and starts on a line of that."""
    if not hasattr(_local, "memory"):
        memory = np.empty(BLOCK_BYTES + LINE_BYTES, np.uint8)
        _local.memory = memory[-memory.ctypes.data % LINE_BYTES :]
    return np.ndarray(shape, dtype, _local.memory)


def reduce_block(out: Array, inputs: Sequence[Array], how: Arithmetic) -> None:
    combine, wide = how.combine, how.wide
    total = out if out.dtype == wide else np.empty(out.shape, wide)
    if len(inputs) == 1:
        total[...] = inputs[0]
    elif inputs[0].dtype == wide:
        combine(inputs[0], inputs[1], out=total)
    else:
        combine(inputs[0], inputs[1], out=total, dtype=wide.type)
    for array in inputs[2:]:
        combine(total, array, out=total)
    if how.is_mean:
        total /= len(inputs)
    if total is not out:
        out[...] = total
