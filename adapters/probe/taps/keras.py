"""The probe's wrappers in Keras 3, Keras 2 and tf-keras, whichever of them a program imports."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from distcheck.adapters.probe.protocol import Fact, Kind
from distcheck.adapters.probe.taps.gradients import Gradients
from distcheck.adapters.probe.taps.patching import around, in_each_keras
from distcheck.adapters.probe.taps.watch import Watch


class Keras:
    def __init__(self, watch: Watch, gradients: Gradients) -> None:
        self._watch, self._gradients = watch, gradients
        self.metrics: list[Any] = []
        self.layers: list[Any] = []
        self.variables: list[Any] = []
        """Keras 3's wrappers, which know their paths."""
        self.modules: list[Any] = []
        in_each_keras(self._install)

    def _install(self, keras: Any) -> None:
        self.modules.append(keras)
        around(keras.optimizers.Optimizer, "__init__", self._gradients.tap_new_optimizer)
        if hasattr(keras, "ops"):
            keras.config.disable_traceback_filtering()
            around(keras.Variable, "__init__", _collecting(self.variables))
        else:
            around(keras.optimizers.legacy.Optimizer, "__init__", self._gradients.tap_new_optimizer)
        around(keras.metrics.Metric, "__init__", _collecting(self.metrics))
        around(keras.layers.Layer, "__init__", _collecting(self.layers))
        around(keras.losses.Loss, "__init__", self._new_loss)
        around(keras.layers.Dropout, "call", self._dropout)

    def _new_loss(self, original: Any, loss: Any, *args: Any, **kwargs: Any) -> None:
        original(loss, *args, **kwargs)
        if type(loss).__name__ != "CompileLoss":  # That one adds up losses that are reduced.
            around(type(loss), "call", self._loss)

    def _loss(self, call: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        value = call(loss, *args, **kwargs)
        if getattr(value, "shape", None) == () and loss.reduction not in (None, "none", "sum"):
            self._watch.mark(Fact.SCALAR_LOSS)
        if loss.reduction == "mean_with_sample_weight":
            self._watch.mark(Fact.WEIGHTED_MEAN)
        if any(getattr(part, "_keras_mask", None) is not None for part in (*args, value)):
            self._watch.mark(Fact.MASK)
        return value

    def _dropout(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        if self._watch.stepping:
            self._watch.mark(Fact.DROPOUT_LAYER)
        return call(*args, **kwargs)

    def owners(self) -> Iterator[tuple[Kind, str, Any]]:
        """Yields a kind, a name and the variables of each optimizer and metric."""
        for number, optimizer in enumerate(self._gradients.optimizers):
            variables = optimizer.variables
            yield Kind.OPTIMIZER, str(number), variables() if callable(variables) else variables
        for metric in self.metrics:
            yield Kind.METRIC, "", metric.variables

    def schedules(self) -> list[Any]:
        """The learning-rate schedules that optimizers follow."""
        kinds = tuple(keras.optimizers.schedules.LearningRateSchedule for keras in self.modules)
        rates = [
            rate
            for optimizer in self._gradients.optimizers
            for rate in [*vars(optimizer).values(), *getattr(optimizer, "_hyper", {}).values()]
        ]
        return [rate for rate in rates if isinstance(rate, kinds)]

    def version(self) -> str:
        """Nothing, until the program has made a layer."""
        for keras in self.modules:
            if self.layers and isinstance(self.layers[-1], keras.layers.Layer):
                return str(keras.__version__)
        return ""

    def module_of(self, model: Any) -> Any:
        """Returns the Keras whose model this is, or None."""
        return next((keras for keras in self.modules if isinstance(model, keras.Model)), None)


def _collecting(made: list[Any]) -> Callable[..., None]:
    def initialise(original: Any, thing: Any, *args: Any, **kwargs: Any) -> None:
        original(thing, *args, **kwargs)
        made.append(thing)

    return initialise
