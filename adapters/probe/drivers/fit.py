"""A compiled Keras model, driven through the real `fit`, `evaluate` and `predict`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from distcheck.adapters.errors import BadProgram
from distcheck.adapters.probe.drivers.callbacks import CallbackRunner
from distcheck.adapters.probe.drivers.driver import LoggedValue, StreamReader, numbers
from distcheck.adapters.probe.error_marks import mark
from distcheck.adapters.probe.protocol import (
    Action,
    CallbacksRan,
    Fact,
    FitPart,
    Kind,
    Stage,
    Trait,
)
from distcheck.adapters.probe.stages import Stages
from distcheck.adapters.probe.taps.iterators import is_from_input_function
from distcheck.adapters.user_code import expressions
from distcheck.adapters.user_code.location import Location

_FOR_SPEED = ("workers", "use_multiprocessing", "max_queue_size")


class FitDriver:
    """The driver of a stage that is a call of Keras's `fit`."""

    def __init__(self, stages: Stages, fit: Any, model: Any, arguments: dict[str, Any]) -> None:
        """`fit` is Keras's own, and `arguments` are what it has been called with."""
        if not getattr(model, "compiled", getattr(model, "_is_compiled", False)):
            raise BadProgram("its model is not compiled: call `model.compile(...)`")
        self._keras, self._fit, self._model = stages.taps.keras.module_of(model), fit, model
        self._arguments = {k: v for k, v in arguments.items() if k not in _FOR_SPEED}
        self._callbacks = callbacks = CallbackRunner(model, arguments)
        if callbacks.taking_part and not stages.load.with_callbacks:
            callbacks.taking_part = []
            stages.taps.program.note_fact(Fact.CALLBACKS_LEFT_OUT)
        at_once = model.steps_per_execution  # Keras 2 keeps it in a variable.
        self._steps_at_once = int(tf.convert_to_tensor(1 if at_once is None else at_once))
        self.data = arguments.get("x")
        self.stage = Stage(
            location=stages.location,
            actions=["train", "evaluate", "predict"],
            in_scope=model.distribute_strategy is stages.strategy,
            has_input_function=is_from_input_function(self.data),
            is_last=stages.is_single,
            state_is_model=True,
            epochs=arguments.get("epochs", 1) - arguments.get("initial_epoch", 0),
            callbacks=[type(callback).__name__ for callback in callbacks.taking_part],
            skipped_callbacks=[type(callback).__name__ for callback in callbacks.skipped],
            parts=_parts(stages, model, self.data),
        )
        step, stock = type(model).train_step, self._keras.Model
        facts = {
            Fact.BUILT_IN_TRAIN_STEP: step is stock.train_step,
            Fact.NO_CALL: type(model).call is stock.call,
            Fact.STEPS_PER_EXECUTION: self._steps_at_once > 1,
            Fact.GENERATOR: inspect.isgenerator(self.data),
            Fact.ACCUMULATION: getattr(model.optimizer, "gradient_accumulation_steps", None),
            Fact.OVERWRITES_WITH_AVERAGE: getattr(model.optimizer, "ema_overwrite_frequency", None),
        }
        for fact in filter(facts.get, facts):
            stages.taps.program.note_fact(fact)

    def read_data(self, read: StreamReader) -> None:
        """Calls `fit` as the program does, and reads the batches in place of training on them."""
        model, arguments, epochs = self._model, self._arguments, self.stage.epochs

        def leave(*_: Any) -> None:
            raise _Done  # The end of `fit` may overwrite the weights with their moving average.

        def reader(stream: str, limit: int | None) -> Callable[[Any], dict[str, Any]]:
            def function(iterator: Any) -> dict[str, Any]:
                read(stream, iterator, limit)
                model.stop_training = True
                if stream == "validation":
                    leave()
                return {"loss": tf.constant(0.0)}

            return function

        steps = arguments.get("steps_per_epoch")
        model.train_function = reader("train", steps and steps * max(epochs, 1))
        model.test_function = reader("validation", arguments.get("validation_steps"))
        changes: dict[str, Any] = {
            "epochs": 1,
            "initial_epoch": 0,
            "verbose": 0,
            "validation_freq": 1,
        }
        changes["callbacks"] = [self._keras.callbacks.LambdaCallback(on_epoch_end=leave)]
        if isinstance(self.data, tf.data.Dataset | tf.distribute.DistributedDataset):
            changes["steps_per_epoch"] = 1  # Keras 2 asks for it, unless it knows the length.
        model.get_metrics_result = dict  # No step has built the metrics.
        try:
            self._fit(model, **arguments | changes)
        except _Done:
            pass
        finally:
            del model.get_metrics_result
            model.train_function = model.test_function = model.predict_function = None
        # Keras 3 looks at the first batch of every call. The batches that we replay were not first.
        model._maybe_symbolic_build = lambda *args, **kwargs: None

    def warm_up(self, dataset: Any) -> None:
        model = self._model
        if (steps := self._steps_at_once) > 1:  # Only to see that Keras's loop of steps runs.
            try:
                self._fit(model, dataset, steps_per_epoch=steps, shuffle=False, verbose=0)
            except tf.errors.OpError as error:
                mark(error, Trait.IN_GRAPH_LOOP)
                raise
            model.steps_per_execution, model.train_function = 1, None
        self.run("train", dataset)

    def run_callbacks(self, epoch: int, step: int) -> CallbacksRan:
        return self._callbacks.run_until(epoch, step)

    def run(self, action: Action, dataset: Any) -> Iterator[LoggedValue]:
        model = self._model
        if action == "predict":
            outputs = model.predict(dataset, steps=1, verbose=0)
            return numbers(Kind.PREDICTION, "predict's output", outputs)
        seen: dict[str, Any] = {}

        class BatchLogListener(self._keras.callbacks.Callback):  # type: ignore[name-defined,misc]
            """A callback that keeps the logs which Keras gives callbacks after a batch."""

            def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
                seen.update(logs or {})

            on_test_batch_end = on_train_batch_end

        options = {"verbose": 0, "callbacks": [BatchLogListener()]}
        if action == "train":
            history = self._fit(model, dataset, steps_per_epoch=1, shuffle=False, **options).history
            final = {name: values[0] for name, values in history.items()}
            self._callbacks.note(final)
        else:
            final = model.evaluate(dataset, steps=1, return_dict=True, **options)
        caller = "fit" if action == "train" else action
        reports = [(Kind.LOG, final, caller), (Kind.BATCH_LOG, seen, "the batch logs")]
        held = [inner for metric in model.metrics for inner in getattr(metric, "metrics", [metric])]
        metrics = {metric.name: metric for metric in held}
        return (
            log._replace(metric=metrics.get(name))
            for kind, logs, where in reports
            for name, value in logs.items()
            for log in numbers(kind, f"{name} in {where}", value, logged_as=name)
        )


def _parts(stages: Stages, model: Any, data: Any) -> dict[FitPart, Location]:
    call = stages.fit_call
    compiled = stages.taps.constructors.compilations.get(id(model))
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    in_batches = isinstance(data, tf.data.Dataset)
    return {
        "fit": call,
        "data": call.at("x"),
        "batching": stages.taps.datasets.batching_of(data) if in_batches else call.at("batch_size"),
        "compile": next(iter(compiled.stack if compiled else []), Location()),
        "optimizer": stages.taps.program.creations.location_of(optimizer),
        "train_step": expressions.of_function(type(model).train_step),
    }


class _Done(Exception):
    """The signal that leaves `fit` once its data has been read."""
