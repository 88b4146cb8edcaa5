"""Finds the stages that are calls of Keras's `fit`."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

from distcheck.adapters.patches import Patch
from distcheck.adapters.probe.drivers.fit import FitDriver
from distcheck.adapters.probe.finders import identity
from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.probe.stack import program_frames, users_stack
from distcheck.adapters.probe.stages import Stages
from distcheck.adapters.probe.taps.graphs import eagerly
from distcheck.adapters.probe.taps.patching import Declarations, Tap
from distcheck.adapters.user_code.frames import calling_line


class FitFinder(Tap):
    """The tap that stops a program at the wanted call of `fit`, and cuts earlier ones short."""

    def __init__(self, stages: Stages) -> None:
        self._stages = stages

    def keras_patches(self, keras: Any) -> Declarations:
        yield Patch(keras.Model, "fit", self._fit)
        yield Patch(keras.Model, "evaluate", self._evaluate)
        yield Patch(keras.Model, "train_on_batch", self._train_on_batch)
        for name in ("predict", "predict_on_batch", "test_on_batch"):
            yield Patch(keras.Model, name, self._overlook)

    def _fit(self, fit: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        stages = self._stages
        if not stages.is_searching:
            stages.taps.program.note_fact(Fact.TRAINS_IN_FUNCTION)
            return fit(model, *args, **kwargs)
        arguments = _named(fit, model, args, kwargs)
        key = identity.of_fit(model, arguments)
        if key not in stages.passed and stages.next_is_wanted:
            stages.location = calling_line() or stages.location
            callers = (
                frame for frame in program_frames() if frame.f_locals.get("self") is not model
            )
            stages.fit_call = next(iter(users_stack(callers)), stages.fit_call)
            stages.taps.variables.untrained.clear()
            stages.take_over(lambda: FitDriver(stages, fit, model, arguments))
        with stages.searching(False):
            history = None
            if stages.load.baseline:  # For a large model, that is ten times as quick as to trace.
                with contextlib.suppress(Exception), eagerly():
                    history = _one_step(fit, model, arguments)
            history = history or _one_step(fit, model, arguments)
        if key not in stages.passed:
            built = identity.of_fit(model, arguments)  # The step may have built it.
            stages.pass_stage(None, key, built)
        return history

    def _train_on_batch(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._stages.is_searching:
            self._stages.refuse(
                "it trains with `train_on_batch`, which under a strategy gives every replica the "
                "whole batch. Use `fit`, or a step of your own"
            )
        return original(*args, **kwargs)

    def _overlook(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """What Keras runs on the replicas is no loop of the script's."""
        with self._stages.searching(False):
            return original(*args, **kwargs)

    def _evaluate(self, evaluate: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        """After a stage that was only passed, nothing is gained by evaluating for long."""
        stages = self._stages
        if not stages.is_searching:
            return evaluate(model, *args, **kwargs)
        arguments = _named(evaluate, model, args, kwargs) | ({"steps": 1} if stages.count else {})
        with stages.searching(False):
            return evaluate(model, **arguments)


def _named(method: Any, model: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    _, *given = inspect.signature(method).bind(model, *args, **kwargs).arguments.items()
    arguments = dict(given)
    more = arguments.pop("kwargs", {})
    return arguments | dict(more)


def _one_step(fit: Any, model: Any, arguments: dict[str, Any]) -> Any:
    """Builds and saves all that a whole `fit` would, and returns a history of its length."""
    first, last = arguments.get("initial_epoch", 0), arguments.get("epochs", 1)
    brief = {"epochs": min(first + 1, last), "steps_per_epoch": 1, "verbose": 0}
    history = fit(model, **arguments | brief | {"validation_steps": 1, "validation_freq": 1})
    history.epoch = list(range(first, last))
    history.history = {name: values * (last - first) for name, values in history.history.items()}
    return history
