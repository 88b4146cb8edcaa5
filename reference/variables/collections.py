"""TensorFlow 1's lists of variables, and the global step."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from distcheck.reference.variables.base import VariableAggregation, create_variable


class GraphKeys:
    GLOBAL_VARIABLES = "variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    GLOBAL_STEP = "global_step"


class _Collections(threading.local):
    def __init__(self) -> None:
        self.lists: dict[str, list[Any]] = defaultdict(list)


_collections = _Collections()


def reset_default_graph() -> None:
    _collections.lists.clear()


def get_collection(key: str) -> list[Any]:
    return list(_collections.lists[key])


def collected_variable(
    initial_value: Any, collections: Sequence[str] = (GraphKeys.GLOBAL_VARIABLES,), **options: Any
) -> Any:
    """Creates a variable and lists it: the one that its user holds, never a copy inside it."""
    variable = create_variable(initial_value, **options)
    for key in [*collections, *[GraphKeys.TRAINABLE_VARIABLES] * variable.trainable]:
        _collections.lists[key].append(variable)
    return variable


def get_global_step() -> Any:
    return next(iter(get_collection(GraphKeys.GLOBAL_STEP)), None)


def create_global_step() -> Any:
    """A counter that advances once a step, however many replicas advance it."""
    return collected_variable(
        0,
        [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP],
        dtype="int64",
        trainable=False,
        aggregation=VariableAggregation.ONLY_FIRST_REPLICA,
    )
