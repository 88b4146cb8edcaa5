"""Moves the sum of the replicas' gradients to the start of an optimizer's step.

The gradients are summed exactly once, wherever the installed Keras would sum them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from keras.optimizers import Optimizer

from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.pretending import is_a_sum
from distcheck.adapters.keras_fixes.support.replicas import on_one_of_several, setting, total
from distcheck.adapters.patches import Patches


@dataclass
class _Update:
    is_summed: bool = False
    has_begun: bool = False
    """From then on all replicas have the same values, so a further sum would count them N times."""


_UPDATE: ContextVar[_Update | None] = ContextVar("update", default=None)
_PATCHES = Patches()


@_PATCHES.around(tf.distribute.ReplicaContext, "all_reduce")
def _only_once(original: Any, context: Any, reduce_op: Any, value: Any, options: Any = None) -> Any:
    if (update := _UPDATE.get()) and is_a_sum(reduce_op):
        if update.has_begun:
            return value
        update.is_summed = True
    return original(context, reduce_op, value, options)


def sum_first(fix: Fix, concerns: Callable[[Any], bool]) -> None:
    """Adds the patches to `fix`. No optimizer may concern two fixes."""
    fix.patches += _PATCHES

    def applies(optimizer: Any) -> bool:
        # An optimizer with a step of its own might pass the last patch and not the one before.
        usual = type(optimizer)._backend_apply_gradients is Optimizer._backend_apply_gradients
        return usual and concerns(optimizer) and on_one_of_several()

    @fix.around(Optimizer, "apply")
    def watch(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not applies(optimizer):
            return original(optimizer, *args, **kwargs)
        with setting(_UPDATE, _Update()):
            return original(optimizer, *args, **kwargs)

    @fix.around(Optimizer, "_backend_apply_gradients")
    def sum_now(original: Any, optimizer: Any, grads: Any, trainable_variables: Any) -> Any:
        if not applies(optimizer):
            return original(optimizer, grads, trainable_variables)
        update = _UPDATE.get()
        summed = grads if update and update.is_summed else total(list(grads))
        with setting(_UPDATE, _Update(is_summed=True, has_begun=True)):
            return original(optimizer, summed, trainable_variables)

    @fix.around(Optimizer, "_all_reduce_sum_gradients")
    def not_again(original: Any, optimizer: Any, grads_and_vars: Any) -> Any:
        """A conditional's branch may run in another thread, which knows of no update."""
        return list(grads_and_vars) if applies(optimizer) else original(optimizer, grads_and_vars)
