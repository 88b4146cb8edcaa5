"""Lets the replicas take an optimizer's conditionals together.

Replicas cannot meet inside a conditional that each has traced for itself, and every update of a
weight is such a meeting. They can inside one that is traced for all of them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from keras.optimizers import Optimizer
from keras.src.optimizers import base_optimizer

from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.replicas import setting
from distcheck.adapters.patches import Patch

_OPS = getattr(base_optimizer, "ops", None) or base_optimizer.backend.ops  # It moved in 3.16.
_TOGETHER = ContextVar("together", default=False)


def take_together(fix: Fix, concerns: Callable[[Any], bool]) -> None:
    """Adds the patches to `fix`. Each condition must be the same on all replicas."""

    @fix.around(Optimizer, "_backend_apply_gradients")
    def step(original: Any, optimizer: Any, grads: Any, trainable_variables: Any) -> Any:
        if not (tf.distribute.has_strategy() and concerns(optimizer)):
            return original(optimizer, grads, trainable_variables)
        with setting(_TOGETHER, True):
            return original(optimizer, grads, trainable_variables)

    fix.patches.append(Patch(_OPS, "cond", _cond))


def _cond(original: Any, pred: Any, true_fn: Any, false_fn: Any) -> Any:
    context = tf.distribute.get_replica_context()
    if not (_TOGETHER.get() and context):
        return original(pred, true_fn, false_fn)
    with setting(_TOGETHER, False):
        return context.merge_call(_for_all, args=(tf.convert_to_tensor(pred), true_fn, false_fn))


def _for_all(strategy: Any, conditions: Any, true_fns: Any, false_fns: Any) -> Any:
    def on_each_replica(branches: Any) -> Callable[[], Any]:
        return lambda: strategy.extended.call_for_each_replica(lambda own: own(), args=(branches,))

    condition = strategy.experimental_local_results(conditions)[0]
    return tf.cond(condition, on_each_replica(true_fns), on_each_replica(false_fns))
