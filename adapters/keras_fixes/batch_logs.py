"""In a step, a metric's result covers one replica, so a batch's logs are a mean of parts."""

from __future__ import annotations

import functools
from typing import Any

import keras
import tensorflow as tf

from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.replicas import can_meet, wait_for_the_others

FIX = Fix("batch-logs", clauses=("keras.batch_logs",), requires=("layer-state",))


@FIX.around(keras.Model, "_make_function")
def with_global_results(original: Any, model: Any, step_function: Any) -> Any:
    if model.distribute_strategy.num_replicas_in_sync == 1:
        return original(model, step_function)

    # Replicas can meet in a `tf.function` only if that is the very thing which the strategy runs.
    plain = getattr(step_function, "python_function", step_function)

    def step(data: Any) -> Any:
        # Every class of metric has a `result` of its own, so the instances are changed, briefly.
        metrics = model.metrics
        for metric in metrics:
            vars(metric)["result"] = functools.partial(_global_result, metric)
        try:
            logs = plain(data)
            wait_for_the_others()
        finally:
            for metric in metrics:
                vars(metric).pop("result", None)
        return logs

    return original(model, step if plain is step_function else tf.function(step))


def _global_result(metric: Any) -> Any:
    if not can_meet(FIX.name):
        return type(metric).result(metric)
    return tf.distribute.get_replica_context().merge_call(lambda _: type(metric).result(metric))
