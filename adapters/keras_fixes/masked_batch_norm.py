"""`BatchNormalization` ignores `synchronized=True` when its input has a mask.

Without a mask it raises in the backward pass, if a step is traced with the number of rows known for
only some replicas, as for a smaller last batch: only the others take a gradient of their count.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from keras.layers import BatchNormalization

from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.replicas import can_meet, pooled

FIX = Fix(
    "masked-batch-norm",
    clauses=("keras.masked_batch_norm",),
    requires=("layer-state",),
)


@FIX.around(BatchNormalization, "_moments")
def over_all_replicas(original: Any, layer: Any, inputs: Any, mask: Any) -> Any:
    if not layer.synchronized or not can_meet(FIX.name):
        return original(layer, inputs, mask)
    if mask is not None:
        mean, variance = original(layer, inputs, mask)
        return pooled(mean, variance, tf.math.count_nonzero(mask), with_gradient=True)
    axes = [axis for axis in range(inputs.shape.rank) if axis != layer.axis % inputs.shape.rank]
    count = tf.cast(tf.reduce_prod(tf.gather(tf.shape(inputs), axes)), inputs.dtype)
    mean = tf.math.divide_no_nan(tf.reduce_sum(inputs, axes, keepdims=True), count)
    variance = tf.math.divide_no_nan(tf.reduce_sum(tf.square(inputs - mean), axes), count)
    return pooled(tf.squeeze(mean, axes), variance, count, with_gradient=True)
