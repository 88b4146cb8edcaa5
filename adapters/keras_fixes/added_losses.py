"""Keras takes the mean of what the replicas pass to `add_loss`, whatever that is.

It is right only for a mean over equally many rows. Here the layer's `call` runs once more, on the
rows of all replicas. The layers inside it do not: it gets the outputs that they have given.
`layer.losses` stays as it is, so a loop that adds those up in its own way is not disturbed.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf
from keras.layers import Layer
from keras.src.backend.common import get_autocast_scope

from distcheck.adapters.keras_fixes.support import origins, pretending
from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.gathering import can_be_gathered
from distcheck.adapters.keras_fixes.support.global_batch import GlobalBatch, Replace, not_repeatable
from distcheck.adapters.keras_fixes.support.own_state import OWN, has_own_state
from distcheck.adapters.keras_fixes.support.pretending import CannotRepeat, Pretence
from distcheck.adapters.keras_fixes.support.replicas import can_meet, of_each, setting, warn

FIX = Fix("added-losses", clauses=("keras.add_loss_empty",), requires=("layer-state", "activity"))
FIX.patches += pretending.PATCHES


class _LayerCall:
    """One call of a layer on a replica, with all that is needed to repeat it."""

    def __init__(self, layer: Any, args: Any, kwargs: Any) -> None:
        self._layer, self._arguments, self._autocast = layer, (args, kwargs), get_autocast_scope()
        self.inner_outputs: list[Any] = []
        self.added: list[Any] = []
        self._wholes: Any = None

    def whole(self, index: int) -> Any:
        """What one replica would add in the place of `added[index]`."""
        if self._wholes is None:  # A cached_property's lock would keep the other replicas out.
            self._wholes = self._compute_wholes()
        return self._wholes[index]

    def _compute_wholes(self) -> Any:
        local, what = _sums(self.added), f"what the layer {self._layer.name} passes to add_loss"
        rows = self._rows()
        if not (rows if tf.executing_eagerly() else origins.depends_on_data(local)):
            return local
        try:
            batch = GlobalBatch(self._repeat, rows, local)
            batch.check_use_of_replicas()
        except CannotRepeat as reason:
            warn(FIX.name, not_repeatable(what, reason))
            return local
        return batch.unless_in_doubt(batch.result, local, FIX.name, what)

    def _rows(self) -> list[Any]:
        """The tensors, among its arguments and its inner layers' outputs, that have the rows."""
        leaves = keras.tree.flatten((self._arguments, self.inner_outputs))
        tensors = list({id(leaf): leaf for leaf in leaves if can_be_gathered(leaf)}.values())
        if not tf.executing_eagerly():
            tensors = list(filter(origins.depends_on_data, tensors))
        fit = of_each([tensor.shape[0] in (None, tensors[0].shape[0]) for tensor in tensors])
        return [tensor for tensor, *fits in zip(tensors, *fit, strict=False) if all(fits)]

    def _repeat(self, replace: Replace, current: Pretence) -> Any:
        (args, kwargs), outputs = replace((self._arguments, self.inner_outputs))
        with setting(_GIVEN_OUTPUTS, iter(outputs)), self._autocast or contextlib.nullcontext():
            self._layer.call(*args, **kwargs)
        if len(current.added_losses) != len(self.added):
            raise CannotRepeat("it adds another number of losses then")
        return _sums(current.added_losses)


def _sums(losses: list[Any]) -> Any:
    """Keras adds up the elements of each."""
    return tf.stack([tf.reduce_sum(tf.cast(loss, keras.config.floatx())) for loss in losses])


_CALL: ContextVar[_LayerCall | None] = ContextVar("call", default=None)
"""The innermost layer whose own code is running."""
_GIVEN_OUTPUTS: ContextVar[Iterator[Any] | None] = ContextVar("given_outputs", default=None)


@FIX.around(Layer, "__call__")
def note_the_outputs(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    if (given := _GIVEN_OUTPUTS.get()) is not None:
        return next(given)
    if not (outer := _CALL.get()):
        return original(layer, *args, **kwargs)
    with setting(_CALL, None):
        outer.inner_outputs.append(original(layer, *args, **kwargs))
    return outer.inner_outputs[-1]


@FIX.around(keras.Operation, "__call__")
def note_the_arguments(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    """A layer gets here once Keras has cast its inputs, and has filled in `training` and `mask`."""
    if not (isinstance(layer, Layer) and has_own_state()):
        return original(layer, *args, **kwargs)
    with setting(_CALL, _LayerCall(layer, args, kwargs)):
        return original(layer, *args, **kwargs)


@FIX.around(Layer, "add_loss")
def note_the_loss(original: Any, layer: Any, loss: Any) -> None:
    original(layer, loss)
    if (call := _CALL.get()) and has_own_state():
        for part in keras.tree.flatten(loss):
            OWN.recipes[id(part)] = part, functools.partial(call.whole, len(call.added))
            call.added.append(part)


@FIX.around(keras.Model, "_aggregate_additional_loss")
def add_the_whole(original: Any, model: Any, loss: Any) -> Any:
    """Keras divides by the replica count, which is right for a value that all replicas have."""
    if id(loss) in OWN.recipes:
        if can_meet(FIX.name):
            return original(model, tf.cast(OWN.recipes[id(loss)][1](), _dtype_of_sum(loss)))
    elif tf.distribute.has_strategy() and origins.depends_on_data(loss) and can_meet(FIX.name):
        warn(
            FIX.name, not_repeatable("an added loss", "no call of a layer is known to have made it")
        )
    return original(model, loss)


def _dtype_of_sum(loss: Any) -> Any:
    return loss.dtype if tf.as_dtype(loss.dtype).is_floating else keras.config.floatx()
