"""Tells one stage from another. A coarse answer hides a stage, and a fine one repeats it."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Hashable
from typing import Any

from distcheck.adapters.probe.taps.calls import RecordedCall, switches
from distcheck.adapters.probe.taps.installed import Taps
from distcheck.adapters.user_code.frames import is_users, stack

_DEPTH = 3
"""How far functions are followed into the functions that they close over."""


def of_fit(model: Any, arguments: dict[str, Any]) -> Hashable:
    """The folds of a cross-validation are one stage, and so is a `fit` for each epoch."""
    weights = [weight.shape for weight in model.trainable_weights] if model.built else []
    optimizer = getattr(model, "optimizer", None)
    settings: dict[str, Any] = getattr(optimizer, "get_config", dict)()
    unset = [name for name, value in settings.items() if value is None]
    loss = getattr(model, "loss", None)
    loss = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss))
    return _lines(), repr([weights, type(optimizer), unset, loss, arguments.get("batch_size")])


def of_call(call: RecordedCall) -> Hashable:
    functions = filter(callable, (call.function, *call.leaves))
    return _lines(), tuple(_code(f, _DEPTH) for f in functions), switches(call.leaves)


def of_what_trains(taps: Taps) -> Hashable:
    """Changes with a new optimizer or model, and when layers are frozen or thawed."""
    weights = [tracked.variable for tracked in taps.variables.tracked]
    flags = [variable.trainable for variable in (*weights, *taps.keras.variables)]
    frozen = sum(not layer.trainable for layer in taps.keras.layers)
    return len(taps.gradients.optimizers), sum(map(bool, flags)), frozen


def _lines() -> Hashable:
    return tuple(frame for frame in stack() if is_users(frame.file))


def _code(function: Any, depth: int) -> Hashable:
    """Is equal for two closures over the same things, such as one that is made in each epoch."""
    function = getattr(function, "python_function", function)
    if isinstance(function, functools.partial):
        inner = [function.func, *function.args, *function.keywords.values()]
    else:
        function = getattr(function, "__func__", function)
        if not inspect.isfunction(function):
            return type(function).__module__, type(function).__qualname__
        inner = list(function.__defaults__ or ())
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is not yet filled.
                inner.append(cell.cell_contents)
    called = tuple(_code(value, depth - 1) for value in inner if depth and callable(value))
    return getattr(function, "__code__", None), called, switches(inner)
