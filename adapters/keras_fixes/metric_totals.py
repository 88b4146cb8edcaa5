"""Where replicas share a metric's total, each adds the old total again at every update.

They share it under central storage, and before Keras 3.10 under every strategy. The same befalls a
layer's weight with `aggregation="sum"` in `assign_add`.
"""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow import Variable
from tensorflow.python.distribute.values import SyncOnReadVariable

from distcheck.adapters.keras_fixes.support import metric_variables
from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.replicas import in_a_shared_step

FIX = Fix(
    "metric-totals",
    clauses=("keras.running_metric", "keras.epoch_logs", "keras.epochs", "keras.evaluate"),
    uses=((Variable, "_value"),),
)
FIX.patches += metric_variables.PATCHES


@FIX.around(Variable, "_direct_assign")
def add_the_change(original: Any, variable: Any, value: Any) -> None:
    """Only a metric's new value is known to be its old one and a change."""
    total = variable._value
    if _is_a_shared_sum(total) and metric_variables.is_of_a_metric(variable):
        total.assign_add(tf.cast(value, total.dtype) - total)
    else:
        original(variable, value)


@FIX.around(Variable, "assign_add")
def add_once(original: Any, variable: Any, value: Any) -> Any:
    """Keras makes `assign(old + value)` of it, for any weight."""
    total = variable._value
    if not _is_a_shared_sum(total):
        return original(variable, value)
    change = keras.ops.convert_to_tensor(value, variable.dtype)
    total.assign_add(tf.broadcast_to(change, total.shape))
    return variable.value


def _is_a_shared_sum(total: Any) -> bool:
    is_summed = in_a_shared_step() and total.aggregation == tf.VariableAggregation.SUM
    return bool(is_summed and not isinstance(total, SyncOnReadVariable))
