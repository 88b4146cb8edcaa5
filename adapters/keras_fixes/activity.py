"""Keras takes the mean of the replicas' activity penalties, whatever their numbers of rows.

Before Keras 3.14 a penalty is a sum over the rows, so that is also N times too small.
"""

from __future__ import annotations

import functools
from typing import Any

import keras
import tensorflow as tf

from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.global_batch import GlobalBatch, not_repeatable
from distcheck.adapters.keras_fixes.support.own_state import OWN, has_own_state
from distcheck.adapters.keras_fixes.support.pretending import CannotRepeat, pretence
from distcheck.adapters.keras_fixes.support.replicas import ratio, rows_of, total, warn

FIX = Fix("activity", clauses=("keras.penalty",), requires=("layer-state", "added-losses"))
_SUMS_OVER_ROWS = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)


@FIX.around(keras.layers.Layer, "__call__")
def note_the_penalties(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    outputs = original(layer, *args, **kwargs)
    if layer.activity_regularizer is not None and has_own_state():
        tensors = list(filter(tf.is_tensor, keras.tree.flatten(outputs)))
        # The penalties are the last losses that the layer has added.
        for output, penalty in zip(tensors[::-1], layer._get_own_losses()[::-1], strict=False):
            OWN.recipes[id(penalty)] = penalty, functools.partial(_whole, layer, output, penalty)
    return outputs


def _whole(layer: Any, output: Any, penalty: Any) -> Any:
    regulariser, is_a_mean = layer.activity_regularizer, _keras_divides_by_rows()
    if not output.shape.rank:
        return penalty
    if type(regulariser) in _SUMS_OVER_ROWS:  # These need no rows from the others.
        rows = tf.cast(rows_of(output), penalty.dtype)
        return ratio(penalty * rows, rows) if is_a_mean else total(penalty)

    def compute(replace: Any, _: Any) -> Any:
        value = regulariser(rows := replace(output))
        return value / tf.cast(rows_of(rows), value.dtype) if is_a_mean else value

    what = f"the activity regulariser of {layer.name}"
    try:
        batch = GlobalBatch(compute, [output], penalty)
        batch.check_use_of_replicas()
    except CannotRepeat as reason:
        warn(FIX.name, not_repeatable(what, reason))
        return penalty
    return batch.unless_in_doubt(batch.result, penalty, FIX.name, what)


@functools.cache
def _keras_divides_by_rows() -> bool:
    """Tries it, when a step is traced. By then the job has set its devices up."""
    with tf.init_scope(), pretence(1) as current:
        keras.layers.ActivityRegularization(l1=1.0, name="trial", dtype="float32")(tf.ones([2, 1]))
        return bool(current.added_losses[0] == 1)
