"""Every replica has a copy of the same random state, so all draw the same masks and noise.

The state stays as it is, and with it what a file holds. Each replica changes the seed it draws.
What is drawn for a variable, and not for rows, must stay the same on all, or its copies would part.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.distribute import values

from distcheck.adapters.keras_fixes.support import origins
from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.own_state import OWN, has_own_state
from distcheck.adapters.keras_fixes.support.replicas import (
    can_meet,
    on_one_of_several,
    setting,
    total,
)

FIX = Fix("dropout", clauses=("keras.dropout", "keras.seeded_dropout"))
_SPREAD = 0x9E3779B1
"""Its multiples lie far apart, so a replica does not draw as the layer with the next seed does."""
_IS_ALIKE = ContextVar("is_alike", default=False)
"""Whether all replicas are doing the same to their copies, as in an optimizer's update."""


@FIX.around(keras.random.SeedGenerator, "next")
def for_this_replica(original: Any, generator: Any, ordered: bool = True) -> Any:
    with setting(_IS_ALIKE, True):
        seed = original(generator, ordered)
    if _IS_ALIKE.get() or not (on_one_of_several() and tf.is_tensor(seed)):
        return seed
    replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
    seed = tf.bitwise.bitwise_xor(seed, tf.cast(replica * [_SPREAD, 0] % 2**31, seed.dtype))
    if has_own_state():
        OWN.seeds.append(seed)
    return seed


@FIX.around(keras.optimizers.Optimizer, "apply")
def draw_alike(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """An update rule or a constraint may add noise to each copy of a weight."""
    with setting(_IS_ALIKE, True):
        return original(optimizer, *args, **kwargs)


@FIX.around(values, "_on_write_update_replica")
def assign_the_firsts_draw(
    original: Any, var: Any, update_fn: Any, *args: Any, **kwargs: Any
) -> Any:
    value = args[0] if args else kwargs.pop("value")
    if OWN.seeds and not _IS_ALIKE.get() and _is_only_drawn(var, value) and can_meet(FIX.name):
        is_first = tf.equal(tf.distribute.get_replica_context().replica_id_in_sync_group, 0)
        wide = tf.cast(value, value.dtype if value.dtype.is_floating else tf.int64)
        value = tf.cast(total(tf.where(is_first, wide, tf.zeros_like(wide))), value.dtype)
    return original(var, update_fn, value, **kwargs)


def _is_only_drawn(variable: Any, value: Any) -> bool:
    """Whether the value would be the same on all replicas, but for this fix."""
    if not isinstance(value, tf.Tensor):
        return False
    if (
        tf.executing_eagerly()
    ):  # Its origin cannot be seen, but nothing else keeps such copies equal.
        return bool(variable.aggregation == tf.VariableAggregation.NONE)
    is_seed, is_drawn = origins.is_among(OWN.seeds), False
    for tensor in origins.ancestors(value, origins.is_a_shape):
        if origins.is_data(tensor):
            return False
        is_drawn |= is_seed(tensor)
    return is_drawn
