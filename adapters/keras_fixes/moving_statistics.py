"""Each replica keeps moving statistics of its own rows, and Keras reads and saves the first's.

Here they follow the global batch. A training step still normalises by each replica's own rows,
which is what `synchronized=False` means.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from keras.layers import BatchNormalization

from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.replicas import (
    can_meet,
    on_one_of_several,
    pooled,
    setting,
)

FIX = Fix(
    "moving-statistics",
    clauses=("keras.moving_statistics",),
    requires=("empty-batch-norm", "layer-state"),
)
_UPDATES: ContextVar[list[tuple[Any, Any]] | None] = ContextVar("updates", default=None)


@FIX.around(BatchNormalization, "call")
def overwrite_the_statistics(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    if not on_one_of_several() or layer.synchronized or getattr(layer, "renorm", False):
        return original(layer, *args, **kwargs)
    updates: list[tuple[Any, Any]] = []
    with setting(_UPDATES, updates):
        outputs = original(layer, *args, **kwargs)
    for variable, value in updates:
        variable.assign(value)
    return outputs


@FIX.around(BatchNormalization, "_moments")
def pool_the_moments(original: Any, layer: Any, inputs: Any, mask: Any) -> Any:
    own, updates = original(layer, inputs, mask), _UPDATES.get()
    if updates is None or not can_meet(FIX.name):
        return own
    count = tf.shape(inputs)[0] if mask is None else tf.math.count_nonzero(mask)
    mean, variance = pooled(own[0], own[1], count, with_gradient=False)
    for variable, moment in (layer.moving_mean, mean), (layer.moving_variance, variance):
        new = tf.cast(moment, variable.dtype)
        updates.append((variable, variable * layer.momentum + new * (1 - layer.momentum)))
    return own
