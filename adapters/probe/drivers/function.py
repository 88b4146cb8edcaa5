"""A program that is written for `equiv`: a function that returns a model or a step, and data."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from distcheck.adapters.errors import BadProgram
from distcheck.adapters.probe.batches import NOT_IN_BATCHES
from distcheck.adapters.probe.drivers.loop import LoopDriver
from distcheck.adapters.probe.protocol import Stage
from distcheck.adapters.probe.stages import Stages

FORMS = "(model, data), (model, data, fit_arguments) or (step, data)"
_BATCH_SIZE = 32  # As in Keras.


def train(function: Callable[..., Any], stages: Stages) -> None:
    """Calls the function, and starts to train what it returns."""
    strategy = stages.strategy
    wants = "strategy" in inspect.signature(function).parameters
    with strategy.scope():
        first, data, arguments = _unpack(function(strategy=strategy) if wants else function())
    if has_input_function := callable(data):
        data = strategy.distribute_datasets_from_function(_checked(data))
    specs = tf.nest.flatten(data.element_spec) if isinstance(data, tf.data.Dataset) else []
    if any(getattr(spec, "shape", None) == () for spec in specs):
        raise BadProgram(NOT_IN_BATCHES)
    if not (keras := stages.taps.keras.module_of(first)):
        stage = Stage(
            location=stages.location,
            has_input_function=has_input_function,
            is_last=True,
            may_be_eager=True,
        )
        stages.take_over(lambda: _loop(stages, stage, first, _dataset(data, arguments)))
    if first.distribute_strategy is not strategy:
        raise BadProgram("its model is built outside the function, and so outside the scope")
    parts = data if isinstance(data, tuple) else (data,)
    stages.is_single = type(first).fit is keras.Model.fit
    with stages.searching():
        first.fit(*parts, **arguments)


def _unpack(returned: Any) -> tuple[Any, Any, dict[str, Any]]:
    if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
        what = f"{len(returned)} values" if isinstance(returned, tuple) else type(returned).__name__
        raise BadProgram(f"it returns {what}, and must return {FORMS}")
    first, data, arguments = returned[0], returned[1], returned[2] if len(returned) == 3 else {}
    if not callable(first) or not isinstance(arguments, dict):
        kinds = ", ".join(type(part).__name__ for part in returned)
        raise BadProgram(f"it returns ({kinds}), and must return {FORMS}")
    if data is None:
        raise BadProgram("its data is None")
    return first, data, arguments


def _checked(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(function)
    def dataset(context: Any) -> Any:
        if not isinstance(returned := function(context), tf.data.Dataset):
            raise BadProgram(f"its data function returns {type(returned).__name__}, not a dataset")
        return returned

    return dataset


def _dataset(data: Any, arguments: dict[str, Any]) -> Any:
    if isinstance(data, tuple | dict | np.ndarray) and tf.nest.flatten(data):
        size = arguments.get("batch_size", _BATCH_SIZE)
        return tf.data.Dataset.from_tensor_slices(data).batch(size)
    if not isinstance(data, tf.data.Dataset | tf.distribute.DistributedDataset):
        raise BadProgram(
            f"its data is {type(data).__name__}, and must be a tf.data.Dataset, a tuple of "
            "arrays, or a function of an InputContext"
        )
    return data


def _loop(stages: Stages, stage: Stage, step: Any, dataset: Any) -> LoopDriver:
    strategy = stages.strategy

    def run(iterator: Any) -> Any:
        return strategy.run(step, next(iterator))

    return LoopDriver(
        strategy, stages.taps, stage, [dataset], run if stages.load.eager else tf.function(run)
    )
