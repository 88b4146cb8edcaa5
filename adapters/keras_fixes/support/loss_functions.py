"""Calls the function inside a loss or a metric, and finds out what its result stands for."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from distcheck.adapters.keras_fixes.support import origins
from distcheck.adapters.keras_fixes.support.gathering import can_be_gathered
from distcheck.adapters.keras_fixes.support.global_batch import (
    GlobalBatch,
    not_repeatable,
    with_logits,
)
from distcheck.adapters.keras_fixes.support.pretending import CannotRepeat
from distcheck.adapters.keras_fixes.support.replicas import of_each, setting, warn

_FIX = "losses"
INNER_LOSSES: ContextVar[list[Any] | None] = ContextVar("inner_losses", default=None)
"""While a function runs on a replica's own rows: the loss objects that it calls."""


class Covers(enum.Enum):
    OWN_ROWS = enum.auto()
    """There is a value for each of this replica's rows."""
    GLOBAL_BATCH = enum.auto()
    """It is what one replica would get, and the same on all."""
    UNKNOWN = enum.auto()
    """It is as without the fixes, and a warning has said so."""


class Caller(enum.Enum):
    """Who will use the result."""

    KERAS_STEP = enum.auto()
    """It takes the result for this replica's part of the loss."""
    METRIC = enum.auto()
    OWN_CODE = enum.auto()
    """The user's step may already divide a scalar by the replica count, or may not."""


class Evaluated(NamedTuple):
    values: Any
    covers: Covers
    local: Any = None
    """With GLOBAL_BATCH: what the function has given for this replica's rows."""
    unless_in_doubt: Callable[[Any, Any], Any] = lambda mended, as_it_was: mended
    """Chooses between what has been made of `values` and what has been made of `local`."""


def evaluate(
    function: Callable[[Any, Any], Any], y_true: Any, y_pred: Any, name: str, caller: Caller
) -> Evaluated:
    inner: list[Any] = []
    with setting(INNER_LOSSES, inner):
        local = function(y_true, y_pred)
    if not isinstance(local, tf.Tensor):
        return Evaluated(local, Covers.OWN_ROWS)
    rows = with_logits(list(filter(tf.is_tensor, keras.tree.flatten((y_pred, y_true)))))
    has_rows = all(of_each(_may_have_rows(local, rows)))
    has_reduced = any(loss.reduction not in (None, "none") for loss in inner)
    if has_rows and not has_reduced and not origins.mixes_rows(local, rows):
        return Evaluated(local, Covers.OWN_ROWS)
    try:
        if not has_rows:
            _require_a_known_caller(caller)
        if not all(map(can_be_gathered, rows)):
            raise CannotRepeat("its arguments are not all dense tensors with rows")
        batch = GlobalBatch(lambda replace, _: function(*replace((y_true, y_pred))), rows, local)
        if has_rows and _has_grown(local, batch.result):
            return Evaluated(_own_rows(batch, local, name), Covers.OWN_ROWS)
        _require_a_known_caller(caller)
        if caller is Caller.KERAS_STEP:
            batch.check_use_of_replicas()
    except CannotRepeat as reason:
        warn(_FIX, not_repeatable(name, reason))
        return Evaluated(local, Covers.UNKNOWN)
    choose = functools.partial(batch.unless_in_doubt, fix=_FIX, what=name)
    return Evaluated(batch.result, Covers.GLOBAL_BATCH, local, choose)


def _may_have_rows(result: Any, rows: list[Any]) -> bool:
    """A row may have several values in a line, as when the steps of sequences are flattened."""
    if not (rows and rows[0].shape.rank) or result.shape.rank is None:
        return bool(result.shape.rank != 0)
    if not result.shape.rank:
        return False
    length, count = result.shape[0], rows[0].shape[0]
    if length is None or count is None:
        return length is None
    return bool(length % count == 0 if count else length == 0)


def _has_grown(local: Any, whole: Any) -> bool:
    """With a value for each class, say, a result only happened to be as long as the batch."""
    return bool(whole.shape.rank) and any(
        of_each(whole.shape[0] is None or whole.shape[0] != local.shape[0])
    )


def _require_a_known_caller(caller: Caller) -> None:
    if caller is Caller.OWN_CODE:
        raise CannotRepeat(
            "your own code calls it, and may already divide it by the replica count. Let it "
            "return one value for each row"
        )


def _own_rows(batch: GlobalBatch, local: Any, name: str) -> Any:
    if batch.heeds_replicas:  # It has gathered what it needs by itself.
        return local
    values = batch.unless_in_doubt(batch.own_rows_of_result(local), local, _FIX, name)
    values.set_shape(local.shape)
    if (mask := get_keras_mask(local)) is not None:
        set_keras_mask(values, mask)
    return values


def stand_in(thing: Any, **attributes: Any) -> Any:
    """A twin of a loss or metric with other attributes. The replicas share the thing itself."""
    twin = object.__new__(type(thing))
    vars(twin).update(vars(thing) | attributes)
    return twin
