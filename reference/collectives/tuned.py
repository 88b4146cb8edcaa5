"""The tuned path: a reduction for ranks that share one address space.

It sends nothing. Each block of the inputs is reduced while it fits in the cache, and copied from
there to every output, so memory is read once and written once, as for a plain copy. An element is
always reduced in rank order, and the blocks do not depend on the threads that share them out, so
every thread count gives the same bits.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from distcheck.reference.collectives.arguments import Array, Shape
from distcheck.reference.collectives.arithmetic import Arithmetic

BLOCK_BYTES = 1 << 20
BYTES_PER_THREAD = 4 << 20
"""A thread repays its start when it gets this much input. docs/kernels.md has the measurement."""
MOST_THREADS = 8

Block = tuple[Any, ...]
"""An index into an array."""


def reduce_into(outputs: Sequence[Array], inputs: Sequence[Array], how: Arithmetic) -> None:
    """Writes the reduction of `inputs` to each of `outputs`, which overlap nothing."""
    if not inputs[0].size:
        return
    views = _in_memory_order([*inputs, *outputs])
    inputs, outputs = views[: len(inputs)], views[len(inputs) :]
    blocks = _blocks(inputs[0].shape, BLOCK_BYTES // how.wide.itemsize)
    threads = min(thread_count(inputs[0].nbytes * len(inputs)), len(blocks))
    # Threads take blocks from one iterator, so a core that is busy elsewhere holds nobody up.
    work = iter(blocks), outputs, inputs, how
    if threads == 1:
        _reduce_blocks(*work)
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        helpers = [pool.submit(_reduce_blocks, *work) for _ in range(threads - 1)]
        _reduce_blocks(*work)
        for helper in helpers:
            helper.result()


def thread_count(size: int) -> int:
    """How many threads share `size` bytes of input. DISTCHECK_THREADS stands in for the cores."""
    if size < 2 * BYTES_PER_THREAD:
        return 1
    if setting := os.environ.get("DISTCHECK_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"DISTCHECK_THREADS must be a positive whole number, not {setting!r}")
        return min(int(setting), size // BYTES_PER_THREAD)
    return min(cores(), MOST_THREADS, size // BYTES_PER_THREAD)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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


def _reduce_blocks(
    blocks: Iterable[Block], outputs: Sequence[Array], inputs: Sequence[Array], how: Arithmetic
) -> None:
    combine, wide = how.combine, how.wide.type
    with np.errstate(all="ignore"):  # Overflow and NaN are results. The setting is per thread.
        for block in blocks:
            first = outputs[0][block]
            total = first if first.dtype == how.wide else np.empty(first.shape, wide)
            if len(inputs) == 1:
                total[...] = inputs[0][block]
            else:
                combine(inputs[0][block], inputs[1][block], out=total, dtype=wide)
            for array in inputs[2:]:
                combine(total, array[block], out=total, dtype=wide)
            if how.is_mean:
                total /= len(inputs)
            if total is not first:
                first[...] = total
            for output in outputs[1:]:
                output[block] = first
