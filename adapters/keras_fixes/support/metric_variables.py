"""Tells a metric's variables from all others, which Keras itself does not mark."""

from __future__ import annotations

from typing import Any

import keras

from distcheck.adapters.patches import Patches

PATCHES = Patches()
_MARK = "_distcheck_is_of_a_metric"


def is_of_a_metric(variable: Any) -> bool:
    return _MARK in vars(variable)


def mark(variables: list[Any]) -> None:
    for variable in variables:
        vars(variable)[_MARK] = True


@PATCHES.around(keras.metrics.Metric, "add_variable")
def _mark_a_new_one(original: Any, metric: Any, *args: Any, **kwargs: Any) -> Any:
    variable = original(metric, *args, **kwargs)
    mark([variable])
    return variable
