"""Keys by which variables are the same in any version of Keras, whatever it calls them.

Versions name an optimizer's slots differently, and make them in another order. But each makes those
of one weight in the same order: Adam's first moment, say, and then its second.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from distcheck.adapters.probe.protocol import SHARED, Kind
from distcheck.adapters.probe.taps.patching import around, in_each_keras
from distcheck.adapters.probe.taps.variables import Tracked, Variables

_OF_AN_OPTIMIZER = {
    "iter": "iteration",
    "iteration": "iteration",
    "learning_rate": "learning_rate",
    "current_loss_scale": "dynamic_scale",
    "dynamic_scale": "dynamic_scale",
    "good_steps": "step_counter",
    "step_counter": "step_counter",
}
"""Scalars that not every version lists among the optimizer's variables, with their newest names."""
_OF_KERAS_2 = ("_train_counter", "_test_counter", "_predict_counter", "_steps_per_execution")
"""What each of its models keeps for itself."""
_RENAMED = {"depthwise_kernel": "kernel"}


class Versions:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._weight_of: dict[Tracked | None, Tracked | None] = {}
        in_each_keras(self._install)

    def _install(self, keras: Any) -> None:
        around(keras.optimizers.Optimizer, "add_variable_from_reference", self._slot)
        if not hasattr(keras, "ops"):
            around(keras.optimizers.legacy.Optimizer, "add_slot", self._slot)

    def _slot(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        slot, find = original(optimizer, *args, **kwargs), self._variables.find
        self._weight_of[find(slot)] = next(filter(None, map(find, [*args, *kwargs.values()])), None)
        return slot

    def rekey(self, layers: list[Any], optimizers: list[Any]) -> None:
        """Is called once the variables have been classified. A weight comes before its slots."""
        counters = (vars(layer).get(name) for layer in layers for name in _OF_KERAS_2)
        for counter in filter(None, map(self._variables.find, counters)):
            counter.kind = Kind.IGNORED
        nadams = [self._variables.find(vars(each).get("_u_product")) for each in optimizers]
        counts: Counter[str] = Counter()
        for found in self._variables.having(*SHARED):
            name = re.sub(r"_\d+$", "", found.name).lower().lstrip("_")
            if weight := self._weight_of.get(found):
                found.kind, sort = Kind.OPTIMIZER, f"slot of {weight.key}"
            elif found in nadams:  # It has no name.
                found.kind, sort = Kind.OPTIMIZER, "u_product"
            elif name in _OF_AN_OPTIMIZER and found.kind is not Kind.WEIGHT:
                found.kind, sort = Kind.OPTIMIZER, _OF_AN_OPTIMIZER[name]
            else:
                sort = _RENAMED.get(name, name)
            sort = f"{found.kind.value} {sort} {found.variable.shape}"
            counts[sort] += 1
            found.key = f"{sort} {counts[sort]}"
