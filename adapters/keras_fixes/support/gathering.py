"""Gives each replica the rows of all replicas, in a way that gradients pass through.

Each replica pads its rows with zeros to their place in the global batch, and the replicas add those
up. Unlike `all_gather`, that has the right gradient when they have unequal numbers of rows.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import tensorflow as tf

from distcheck.adapters.keras_fixes.support import workers
from distcheck.adapters.keras_fixes.support.replicas import for_sums, of_each, stacked, total

MOST_BYTES = 2 << 30
"""Of one gathered tensor, of which every replica has a copy."""
_TOO_LARGE = (
    "distcheck's Keras fixes must compute a loss or metric on the rows of all replicas, because it "
    "does not give one value for each row by itself. That would take more than {:.3g} GiB on each "
    "replica. Make it return one value for each row, for instance with a mean over axis=-1."
)


class Gathered(NamedTuple):
    rows: Any
    fits: Any
    """True, or a tensor that is false if the replicas' rows differ in shape, and were padded."""


def can_be_gathered(tensor: Any) -> bool:
    if not isinstance(tensor, tf.Tensor) or not tensor.shape.rank:
        return False
    return bool(tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool)


def gather(own: Any) -> Gathered:
    own_shape = tf.shape(own, tf.int64)  # GPUs cannot add up int32.
    shapes = stacked(own_shape)
    start, count = _start_and_count(shapes[:, 0])
    row_shape = tf.reduce_max(shapes[:, 1:], 0)  # Without rows, an unknown dimension is zero.
    shape = tf.concat([[count], row_shape], 0)
    before = tf.concat([[start], tf.zeros_like(row_shape)], 0)
    dtype = for_sums(own.dtype) if own.dtype.is_floating else tf.int64
    static_shape = tf.TensorShape([_static_count(own), *own.shape[1:]])
    with tf.control_dependencies(_requirements(shape, static_shape, dtype)):
        padded = tf.pad(tf.cast(own, dtype), tf.stack([before, shape - before - own_shape], 1))
    rows = tf.cast(total(padded), own.dtype)
    fits = True
    if tf.executing_eagerly() or not own.shape[1:].is_fully_defined():
        fits = tf.reduce_all(tf.equal(shapes[:, 1:], row_shape) | tf.equal(shapes[:, :1], 0))
    if not tf.executing_eagerly():
        rows.set_shape(static_shape)
    return Gathered(rows, fits)


def own_place(own: Any) -> tuple[Any, Any]:
    """Where this replica's rows begin among those of all replicas, and how many those are."""
    return _start_and_count(stacked(tf.shape(own, tf.int64)[0]))


def _start_and_count(counts: Any) -> tuple[Any, Any]:
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    return tf.reduce_sum(counts[:replica]), tf.reduce_sum(counts)


def _static_count(own: Any) -> int | None:
    """What other workers' graphs hold is not known while this one is traced."""
    counts = of_each(own.shape[0])
    if None in counts or workers.count(tf.distribute.get_strategy()) > 1:
        return None
    return int(sum(counts))


def _requirements(shape: Any, static_shape: Any, dtype: Any) -> list[Any]:
    """Raises now if the size is known, and otherwise returns an op that does so in the step."""
    message = _TOO_LARGE.format(MOST_BYTES / 2**30)
    if tf.executing_eagerly() or static_shape.is_fully_defined():
        sizes = shape.numpy() if tf.executing_eagerly() else static_shape
        if math.prod(map(int, sizes)) * dtype.size > MOST_BYTES:
            raise ValueError(message)
        return []
    return [tf.debugging.Assert(tf.reduce_prod(shape) * dtype.size <= MOST_BYTES, [message])]
