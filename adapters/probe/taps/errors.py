"""Marks an exception with its trait, as it leaves the function that tells what it is about."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import distribute_lib, distribute_utils
from tensorflow.python.distribute.ps_values import AggregatingVariable
from tensorflow.python.distribute.values import DistributedVariable

from distcheck.adapters.keras_versions import is_keras_2
from distcheck.adapters.probe.error_marks import mark, marks_on
from distcheck.adapters.probe.protocol import Trait
from distcheck.adapters.probe.taps.patching import Declarations, OptionalPatch, Tap

_RANDOM_LAYERS = (
    "AlphaDropout",
    "Dropout",
    "GaussianDropout",
    "GaussianNoise",
    "SpatialDropout1D",
    "SpatialDropout2D",
    "SpatialDropout3D",
)


class ErrorTap(Tap):
    """The tap that marks an exception with what it is about, such as the wrong scope."""

    def patches(self) -> Declarations:
        wrong_scope = _marking(Trait.WRONG_SCOPE)
        yield OptionalPatch(distribute_lib, "_wrong_strategy_scope", wrong_scope)
        yield OptionalPatch(distribute_lib, "_assert_strategy", wrong_scope)
        yield OptionalPatch(distribute_utils, "validate_colocate", wrong_scope)
        yield OptionalPatch(distribute_utils, "validate_colocate_distributed_variable", wrong_scope)
        yield OptionalPatch(DistributedVariable, "handle", wrong_scope)
        yield OptionalPatch(AggregatingVariable, "_assign_func", _assign_centrally)
        yield OptionalPatch(tf.train.Coordinator, "request_stop", _leave_the_thread)

    def keras_patches(self, keras: Any) -> Declarations:
        for name in _RANDOM_LAYERS:
            yield OptionalPatch(
                getattr(keras.layers, name), "call", _marking(Trait.IN_RANDOM_LAYER)
            )
        yield OptionalPatch(keras.layers.BatchNormalization, "call", _marking(Trait.IN_BATCH_NORM))
        if is_keras_2(keras.__version__):
            wrong_scope = _marking(Trait.WRONG_SCOPE)
            yield OptionalPatch(keras.Model, "_validate_compile", wrong_scope)
            yield OptionalPatch(keras.optimizers.legacy.Optimizer, "add_slot", wrong_scope)
        else:
            yield OptionalPatch(keras.Model, "_maybe_symbolic_build", _marking(Trait.FIRST_BATCH))


@functools.cache
def _marking(trait: Trait) -> Callable[..., Any]:
    """Returns a wrapper that marks whatever its function raises."""

    def wrapper(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            mark(error, trait)
            raise

    return wrapper


def _assign_centrally(original: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(variable, *args, **kwargs)
    except ValueError as error:
        on_a_replica = tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()
        if on_a_replica and variable.aggregation == tf.VariableAggregation.NONE:
            mark(error, Trait.NO_AGGREGATION)
        raise


def _leave_the_thread(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Gives a replica's exception the marks of those that it has replaced.

    The main thread is about to raise it again, which can overwrite its link to them.
    """
    if (error := sys.exc_info()[1]) is not None:
        mark(error, *marks_on(error))
    return original(*args, **kwargs)
