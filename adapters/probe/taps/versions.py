"""Keys by which variables are the same in any version of Keras, whatever it calls them.

Versions name an optimizer's slots differently, and make them in another order. But each makes those
of one weight in the same order: Adam's first moment, say, and then its second.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from distcheck.adapters.keras_versions import is_keras_2
from distcheck.adapters.patches import Patch
from distcheck.adapters.probe.protocol import SHARED, Kind
from distcheck.adapters.probe.taps.patching import Declarations, Tap
from distcheck.adapters.probe.taps.variables import TrackedVariable, VariableTap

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
_BOOKKEEPING = ("_init_batch_counters", "_configure_steps_per_execution")
"""The methods in which a model of Keras 2 makes variables for itself."""
_RENAMED = {"depthwise_kernel": "kernel"}


class VersionTap(Tap):
    """The tap that learns what each variable is for, to key it alike in all versions of Keras."""

    def __init__(self, variables: VariableTap) -> None:
        self._variables = variables
        self._weight_of: dict[TrackedVariable | None, TrackedVariable | None] = {}
        self._counters: list[TrackedVariable] = []

    def keras_patches(self, keras: Any) -> Declarations:
        yield Patch(keras.optimizers.Optimizer, "add_variable_from_reference", self._slot)
        if is_keras_2(keras.__version__):
            yield Patch(keras.optimizers.legacy.Optimizer, "add_slot", self._slot)
            for name in _BOOKKEEPING:
                yield Patch(keras.Model, name, self._note_counters)

    def _note_counters(self, original: Any, *args: Any, **kwargs: Any) -> None:
        known = len(self._variables.tracked)
        original(*args, **kwargs)
        self._counters += self._variables.tracked[known:]

    def _slot(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        slot, find = original(optimizer, *args, **kwargs), self._variables.find
        self._weight_of[find(slot)] = next(filter(None, map(find, [*args, *kwargs.values()])), None)
        return slot

    def rekey(self, optimizers: list[Any]) -> None:
        """Is called once the variables have been classified. A weight comes before its slots."""
        for counter in self._counters:
            counter.kind = Kind.IGNORED
        nadams = [self._variables.find(vars(each).get("_u_product")) for each in optimizers]
        counts: Counter[str] = Counter()
        for tracked in self._variables.having(*SHARED):
            name = re.sub(r"_\d+$", "", tracked.name).lower().lstrip("_")
            if weight := self._weight_of.get(tracked):
                tracked.kind, stem = Kind.OPTIMIZER, f"slot of {weight.key}"
            elif tracked in nadams:  # It has no name.
                tracked.kind, stem = Kind.OPTIMIZER, "u_product"
            elif name in _OF_AN_OPTIMIZER and tracked.kind is not Kind.WEIGHT:
                tracked.kind, stem = Kind.OPTIMIZER, _OF_AN_OPTIMIZER[name]
            else:
                stem = _RENAMED.get(name, name)
            stem = f"{tracked.kind.value} {stem} {tracked.variable.shape}"
            counts[stem] += 1
            tracked.key = f"{stem} {counts[stem]}"
