"""Replicas take turns with one Python object for each layer, and see what the others left on it.

That matters wherever they meet within a step, as in synchronised batch normalisation and in several
of the fixes. Here each keeps its own added losses, and the tensors that it has stored on a layer.
"""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf
from keras.layers import Layer

from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.own_state import OWN, has_own_state

FIX = Fix("layer-state", clauses=("keras.own_added_loss",))


@FIX.around(Layer, "add_loss")
def add_to_own(original: Any, layer: Any, loss: Any) -> None:
    original(layer, loss)
    if has_own_state():
        OWN.losses.setdefault(id(layer), []).extend(keras.tree.flatten(loss))


@FIX.around(Layer, "_get_own_losses")
def only_own(original: Any, layer: Any) -> Any:
    return list(OWN.losses.get(id(layer), [])) if has_own_state() else original(layer)


@FIX.around(Layer, "_clear_losses")
def clear_own(original: Any, layer: Any) -> None:
    original(layer)
    if has_own_state():
        OWN.losses.pop(id(layer), None)


@FIX.around(Layer, "__setattr__")
def remember(original: Any, layer: Any, name: str, value: Any) -> None:
    original(layer, name, value)
    if not has_own_state():
        return
    OWN.stored.pop((id(layer), name), None)
    if name in vars(layer) and (tf.is_tensor(value) or isinstance(value, list | tuple | dict)):
        OWN.stored[id(layer), name] = layer, vars(layer)[name]


@FIX.around(tf.distribute.ReplicaContext, "merge_call")
def put_back(original: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(context, *args, **kwargs)
    for (_, name), (layer, value) in OWN.stored.items():
        vars(layer)[name] = value
    return result
