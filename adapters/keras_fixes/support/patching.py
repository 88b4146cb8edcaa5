"""Puts the fixes' wrappers into Keras, and takes them out again."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import keras

from distcheck.adapters.keras_fixes.support import metric_variables
from distcheck.adapters.patches import Patch

_in_place = ExitStack()


def use(patches: Iterable[Patch]) -> None:
    """Leaves Keras with these patches, each once, and with no others."""
    _in_place.close()
    for patch in dict.fromkeys(patches):
        owner, name = patch.owner, patch.name
        if name in vars(owner):
            _in_place.callback(setattr, owner, name, vars(owner)[name])
        else:
            _in_place.callback(delattr, owner, name)
        wrapped = _wrapped(patch.function(), patch.wrapper)
        is_a_property = isinstance(getattr(owner, name), property)
        setattr(owner, name, property(wrapped) if is_a_property else wrapped)
    for thing in gc.get_objects():  # What the program has made so far.
        if issubclass(type(thing), keras.Model):
            _forget_traces(thing)
        elif issubclass(type(thing), keras.metrics.Metric):
            metric_variables.mark(vars(thing).get("_variables", []))


def _wrapped(original: Any, wrapper: Callable[..., Any]) -> Any:
    @functools.wraps(original)  # With Keras's module as its own, AutoGraph leaves it alone.
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return call


def _forget_traces(model: Any) -> None:
    """A model that has run under a strategy would go on with the steps that it traced then."""
    if vars(model).get("_distribute_strategy"):
        for kind in ("train", "test", "predict"):
            if getattr(model, f"{kind}_function", None):
                getattr(model, f"make_{kind}_function")(force=True)
