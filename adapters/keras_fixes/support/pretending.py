"""Runs a user's loss or layer once more, on one replica, as if there were no others.

Within `pretence(1)` the replica count is 1, and a collective returns what it is given. Within
`pretence(n)` there seem to be n replicas that all have the same values. No variable changes there:
the code has already had its effects, when it ran on the replica's own rows.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

from distcheck.adapters.assignments import ASSIGNMENT_METHODS
from distcheck.adapters.keras_fixes.support import metric_variables
from distcheck.adapters.keras_fixes.support.replicas import IS_PRETENDING, setting
from distcheck.adapters.patches import Patches

PATCHES = Patches(metric_variables.PATCHES)


class CannotRepeat(Exception):
    """The code does something that must not happen twice. The message says what."""


@dataclass
class Pretence:
    replicas: int
    added_losses: list[Any]
    """What the code has passed to `add_loss`."""
    heeds_replicas: bool = False
    """Whether the code has asked for the replica count, or has called a collective."""


_CURRENT: ContextVar[Pretence | None] = ContextVar("pretence", default=None)


class _WithoutUpdates(keras.StatelessScope):  # type: ignore[misc]
    """Drops the updates of metrics and of random states. Any other may change the result."""

    def add_update(self, update: tuple[Any, Any]) -> None:
        variable = update[0]
        is_a_seed = variable.name == "seed_generator_state"
        if not (is_a_seed or metric_variables.is_of_a_metric(variable)):
            raise CannotRepeat(f"it assigns to the variable {variable.name}")
        super().add_update(update)


@contextlib.contextmanager
def pretence(replicas: int) -> Iterator[Pretence]:
    scope = _WithoutUpdates(collect_losses=True, initialize_variables=False)
    current, ran_eagerly = Pretence(replicas, scope.losses), tf.config.functions_run_eagerly()
    # A tf.function's stored trace has the real count in it, so its Python must run again.
    tf.config.run_functions_eagerly(True)
    try:
        with setting(IS_PRETENDING, True), setting(_CURRENT, current), scope:
            yield current
    finally:
        tf.config.run_functions_eagerly(ran_eagerly)


@contextlib.contextmanager
def unheeded() -> Iterator[None]:
    """Goes around Keras's own use of the replica count, which says nothing of the user's code."""
    current = _CURRENT.get()
    before = current is not None and current.heeds_replicas
    yield
    if current:
        current.heeds_replicas = before


def _heeded() -> Pretence | None:
    if current := _CURRENT.get():
        current.heeds_replicas = True
    return current


@PATCHES.around(tf.distribute.Strategy, "num_replicas_in_sync")
def _count(original: Any, strategy: Any) -> Any:
    current = _heeded()
    return current.replicas if current else original(strategy)


@PATCHES.around(tf.distribute.ReplicaContext, "replica_id_in_sync_group")
def _replica(original: Any, context: Any) -> Any:
    return tf.constant(0) if _heeded() else original(context)


@PATCHES.around(tf.distribute.ReplicaContext, "all_reduce")
def _all_reduce(
    original: Any, context: Any, reduce_op: Any, value: Any, options: Any = None
) -> Any:
    if not (current := _heeded()):
        return original(context, reduce_op, value, options)
    factor = current.replicas if is_a_sum(reduce_op) else 1
    return tf.nest.map_structure(lambda part: tf.convert_to_tensor(part) * factor, value)


def is_a_sum(reduce_op: Any) -> bool:
    return bool(getattr(reduce_op, "value", reduce_op).upper() == "SUM")


@PATCHES.around(tf.distribute.ReplicaContext, "all_gather")
def _all_gather(original: Any, context: Any, value: Any, axis: int, options: Any = None) -> Any:
    if not (current := _heeded()):
        return original(context, value, axis, options)
    return tf.nest.map_structure(lambda part: tf.concat([part] * current.replicas, axis), value)


@PATCHES.around(tf.distribute.ReplicaContext, "merge_call")
def _merge_call(original: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    if _CURRENT.get():
        raise CannotRepeat("it calls merge_call")
    return original(context, *args, **kwargs)


def _assign(original: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
    if _CURRENT.get():
        raise CannotRepeat("it assigns to a tf.Variable")
    return original(variable, *args, **kwargs)


for _name in ASSIGNMENT_METHODS:
    PATCHES.around(BaseResourceVariable, _name)(_assign)
