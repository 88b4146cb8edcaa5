"""The layers, losses, metrics and optimizers of a program: their settings, and what they give."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from distcheck.adapters.keras_versions import KERAS_PACKAGES
from distcheck.adapters.patches import Patch
from distcheck.adapters.probe.archive import Array, storable
from distcheck.adapters.probe.protocol import Component, Setting
from distcheck.adapters.probe.taps.keras_layout import is_compile_loss
from distcheck.adapters.probe.taps.patching import Declarations, Tap
from distcheck.adapters.probe.taps.program_state import ProgramState
from distcheck.adapters.probe.taps.variables import VariableTap
from distcheck.adapters.user_code.libraries import is_within


class ComponentTap(Tap):
    """The tap that describes Keras objects and records their outputs, to compare two versions."""

    def __init__(self, program: ProgramState, variables: VariableTap) -> None:
        self._variables = variables
        self._creations = program.creations.by_id
        self._outputs: dict[int, list[Array]] | None = None
        self._inside_a_built_in = False
        self._flat_labels: set[int] = set()

    def keras_patches(self, keras: Any) -> Declarations:
        yield Patch(keras.layers.Layer, "__call__", self._call)
        yield Patch(keras.losses.Loss, "__call__", self._call)

    def _call(self, original: Any, component: Any, *args: Any, **kwargs: Any) -> Any:
        """What a layer of Keras's is made of is left out: that differs between versions."""
        if self._outputs is None or self._inside_a_built_in or id(component) not in self._creations:
            return original(component, *args, **kwargs)
        is_built_in = is_within(type(component).__module__, *KERAS_PACKAGES)
        holds_others = hasattr(component, "layers") or is_compile_loss(component)
        self._inside_a_built_in = is_built_in and not holds_others
        try:
            result = original(component, *args, **kwargs)
        finally:
            self._inside_a_built_in = False
        if tf.executing_eagerly():
            leaves = [leaf for leaf in tf.nest.flatten(result) if isinstance(leaf, tf.Tensor)]
            numbers = [storable(leaf) for leaf in leaves if leaf.dtype.is_floating]
            self._outputs.setdefault(id(component), []).extend(numbers)
            ranks = {len(arg.shape) for arg in args[:2] if hasattr(arg, "shape")}
            if self._creations[id(component)].category == "loss" and len(ranks) > 1:
                self._flat_labels.add(id(component))
        return result

    @contextlib.contextmanager
    def recording(self) -> Iterator[dict[str, list[Array]]]:
        """Yields a dictionary that is afterwards filled with the outputs of an eager step.

        The components stand in the order in which they returned.
        """
        by_key: dict[str, list[Array]] = {}
        outputs: dict[int, list[Array]] = {}
        self._outputs = outputs
        try:
            yield by_key
        finally:
            self._outputs = None
        keys = self._keys()
        by_key |= {keys[component]: arrays for component, arrays in outputs.items()}

    def _keys(self) -> dict[int, str]:
        keys: dict[int, str] = {}
        counts: Counter[str] = Counter()
        for component, creation in self._creations.items():
            counts[stem := f"{creation.location} {type(creation.instance).__name__}"] += 1
            keys[component] = f"{stem} {counts[stem]}"
        return keys

    def described(self) -> dict[str, Component]:
        return {
            key: Component(
                category=self._creations[component].category,
                location=self._creations[component].location,
                settings=_settings(self._creations[component].instance),
                variables=self._own_variables(self._creations[component].instance),
                has_flat_labels=component in self._flat_labels,
            )
            for component, key in self._keys().items()
        }

    def _own_variables(self, component: Any) -> list[str]:
        return [
            tracked.key
            for tracked in map(self._variables.find, vars(component).values())
            if tracked
        ]


def _settings(component: Any) -> dict[str, Setting]:
    """A model's settings are its layers'. A class of the user's need not be able to give any."""
    with contextlib.suppress(Exception):
        return {} if hasattr(component, "layers") else dict(_flat(component.get_config(), ""))
    return {}


def _flat(config: dict[str, Any], prefix: str) -> Iterator[tuple[str, Setting]]:
    for name, value in config.items():
        if isinstance(value, dict) and isinstance(value.get("config"), dict):
            yield from _flat(value["config"], f"{prefix}{name}.")
        elif value is None or isinstance(value, bool | int | float | str):
            yield prefix + name, value
        elif getattr(value, "shape", None) == ():
            yield prefix + name, float(value)
