"""The part of the fix `losses` that makes the logged losses those of one replica."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf
from keras.src.losses import loss as loss_module
from keras.src.trainers.compile_utils import CompileLoss

from distcheck.adapters.keras_fixes.support.gathering import gather
from distcheck.adapters.keras_fixes.support.replicas import (
    can_meet,
    of_each,
    plain_total,
    replica_count,
    setting,
)
from distcheck.adapters.patches import Patches

PATCHES = Patches()
_FIX = "losses"
_COMPILED: ContextVar[Any] = ContextVar("compiled", default=None)
"""The compiled losses that are being computed. Their metrics log the loss of each output."""


@PATCHES.around(loss_module, "unscale_loss_for_distribution")
def _log_the_whole(original: Any, value: Any) -> Any:
    """Keras logs N times a replica's part, which is the loss only if the parts are equal.

    With no reduction, the part is a value for each of the replica's rows.
    """
    if not isinstance(value, tf.Tensor) or not can_meet(_FIX):
        return original(value)
    value = tf.stop_gradient(value)
    return gather(value).rows if value.shape.rank else plain_total(value)


@PATCHES.around(CompileLoss, "call")
def _note_the_outputs(original: Any, losses: Any, *args: Any, **kwargs: Any) -> Any:
    with setting(_COMPILED, losses):
        return original(losses, *args, **kwargs)


@PATCHES.around(keras.metrics.Mean, "update_state")
def _weigh_the_batch(original: Any, metric: Any, values: Any, sample_weight: Any = None) -> Any:
    """Keras weighs an output's loss by the rows if the step's trace knows them, and else by 1."""
    is_of_an_output = any(metric is each for each in getattr(_COMPILED.get(), "metrics", []))
    if is_of_an_output and can_meet(_FIX) and any(of_each(sample_weight is None)):
        sample_weight = 1 / replica_count()
    return original(metric, values, sample_weight)
