"""Keras divides a replica's loss by its own rows or weights, and does not divide a scalar loss.

Here the replicas work out the loss of the global batch together. Each returns a part of it, which
is what the rest of Keras, and a custom loop that adds the parts up, expects. A loss with a value
for each row needs only a sum and a count from the others. Any other is computed on all their rows.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common.masking import get_keras_mask
from keras.src.losses import loss as loss_module
from keras.src.losses.loss import apply_mask
from keras.src.trainers.compile_utils import CompileLoss

from distcheck.adapters.keras_fixes.support import logged_losses, pretending
from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.loss_functions import (
    INNER_LOSSES,
    Caller,
    Covers,
    Evaluated,
    evaluate,
    stand_in,
)
from distcheck.adapters.keras_fixes.support.replicas import (
    can_meet,
    for_sums,
    in_a_shared_step,
    plain_total,
    ratio,
    replica_count,
    setting,
    total,
    warn,
)

FIX = Fix(
    "losses",
    clauses=(
        "keras.scalar_loss",
        "keras.uneven_batch",
        "keras.masked_loss",
        "keras.ignored_class",
        "keras.weighted_mean_loss",
    ),
    requires=("layer-state",),
    uses=(
        (keras.metrics.MeanMetricWrapper, "_fn"),
        (keras.metrics.MeanMetricWrapper, "_fn_kwargs"),
        (CompileLoss, "_flat_losses"),
    ),
)
FIX.patches += [*pretending.PATCHES, *logged_losses.PATCHES]
_MEANS = ("sum_over_batch_size", "mean", "mean_with_sample_weight")
_CALLER = ContextVar("caller", default=Caller.OWN_CODE)
_CALLED: ContextVar[list[Any] | None] = ContextVar("called", default=None)
_EVALUATED: ContextVar[Sequence[Evaluated]] = ContextVar("evaluated", default=())
"""What the function of the outermost loss has given, once it has returned."""


@FIX.around(keras.Model, "_compute_loss")
def note_the_caller(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Only Keras's own steps call this method."""
    is_stock = getattr(model.compute_loss, "__func__", None) is keras.Model.compute_loss
    with setting(_CALLER, Caller.KERAS_STEP if is_stock else Caller.OWN_CODE):
        return original(model, *args, **kwargs)


@FIX.around(CompileLoss, "call")
def warn_of_other_calls(original: Any, compiled: Any, *args: Any, **kwargs: Any) -> Any:
    """A class with a `__call__` of its own may never come to that of `Loss`."""
    called: list[Any] = []
    with setting(_CALLED, called):
        result = original(compiled, *args, **kwargs)
    for loss in (flat.loss for flat in compiled._flat_losses if in_a_shared_step()):
        if not any(loss is each for each in called):
            warn(FIX.name, f"on the loss {loss.name}, which overrides __call__. Override `call`")
    return result


@FIX.around(keras.losses.Loss, "__call__")
def part_of_the_loss(
    original: Any, loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None
) -> Any:
    if (called := _CALLED.get()) is not None:
        called.append(loss)
    if (inner := INNER_LOSSES.get()) is not None:  # Its caller will be computed on all rows.
        inner.append(loss)
    if inner is not None or not can_meet(FIX.name):
        return original(loss, y_true, y_pred, sample_weight)
    evaluated: list[Evaluated] = []  # Keras calls `call` first, and reduces its result afterwards.

    def call(wanted: Any, got: Any) -> Any:
        if not evaluated:
            name = f"the loss {loss.name}"
            evaluated.append(evaluate(loss.call, wanted, got, name, _CALLER.get()))
        return evaluated[0].values

    def reduced(values: Any) -> Any:
        """What Keras by itself makes of these values."""
        return original(stand_in(loss, call=lambda *_: values), y_true, y_pred, sample_weight)

    with setting(_EVALUATED, evaluated):
        part = original(stand_in(loss, call=call), y_true, y_pred, sample_weight)
    (found,) = evaluated
    if found.covers is not Covers.GLOBAL_BATCH:
        return part
    if not _weighs_rows(sample_weight, get_keras_mask(y_pred)):  # All replicas have the same, then.
        with pretending.pretence(1):
            whole = reduced(found.values)
        part = whole / replica_count()
    return found.unless_in_doubt(part, reduced(found.local))


def _weighs_rows(sample_weight: Any, mask: Any) -> bool:
    return mask is not None or getattr(sample_weight, "shape", ()) != ()


@FIX.around(loss_module, "reduce_weighted_values")
def over_the_global_batch(
    original: Any,
    values: Any,
    sample_weight: Any = None,
    mask: Any = None,
    reduction: str | None = "sum_over_batch_size",
    dtype: Any = None,
) -> Any:
    covers = next((evaluated.covers for evaluated in _EVALUATED.get()), Covers.UNKNOWN)
    is_weighted_whole = covers is Covers.GLOBAL_BATCH and _weighs_rows(sample_weight, mask)
    has_rows = covers is Covers.OWN_ROWS or is_weighted_whole
    if not has_rows or reduction not in ("sum", *_MEANS):
        with pretending.unheeded():
            return original(values, sample_weight, mask, reduction, dtype)
    terms = original(values, sample_weight, mask, "none", dtype)
    if reduction == "sum":
        return tf.reduce_sum(terms)
    divisor = _divisor(terms, sample_weight, mask, reduction)
    if _CALLER.get() is Caller.KERAS_STEP:
        # The parts are only added up. They need not be equal, which spares the collectives.
        own = tf.cast(tf.reduce_sum(terms), divisor.dtype)
        return tf.cast(tf.math.divide_no_nan(own, plain_total(divisor)), terms.dtype)
    return ratio(tf.reduce_sum(terms), divisor) / replica_count()


def _divisor(terms: Any, sample_weight: Any, mask: Any, reduction: str | None) -> Any:
    """This replica's part of what one replica would divide the global batch's sum by."""
    dtype = for_sums(terms.dtype)
    weighted = sample_weight is not None or mask is not None
    if reduction == "mean_with_sample_weight" and weighted:
        return tf.reduce_sum(tf.cast(apply_mask(sample_weight, mask, dtype.name, "sum"), dtype))
    count = tf.cast(tf.size(terms), dtype)
    if mask is None:
        return count
    kept = tf.cast(mask, dtype)
    return tf.math.divide_no_nan(count, tf.cast(tf.size(kept), dtype)) * tf.reduce_sum(kept)


@FIX.around(keras.metrics.MeanMetricWrapper, "update_state")
def update_as_one_replica(original: Any, metric: Any, *args: Any, **kwargs: Any) -> Any:
    """All replicas add the same scalar, and each counts it once, so the mean stays as it is."""
    if INNER_LOSSES.get() is not None or not can_meet(FIX.name):
        return original(metric, *args, **kwargs)
    function = functools.partial(metric._fn, **metric._fn_kwargs)

    def call(y_true: Any, y_pred: Any) -> Any:
        if isinstance(metric._fn, keras.losses.Loss) and metric._fn.reduction in ("sum", *_MEANS):
            with setting(_CALLER, Caller.KERAS_STEP):  # That spares the gathering of its rows.
                return total(function(y_true, y_pred))
        found = evaluate(function, y_true, y_pred, f"the metric {metric.name}", Caller.METRIC)
        return found.unless_in_doubt(found.values, found.local)

    return original(stand_in(metric, _fn=call, _fn_kwargs={}), *args, **kwargs)
