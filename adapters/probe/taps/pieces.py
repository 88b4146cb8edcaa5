"""The layers, losses, metrics and optimizers of a program: their settings, and what they give."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from distcheck.adapters.probe.archive import Array, storable
from distcheck.adapters.probe.protocol import Component, Setting
from distcheck.adapters.probe.taps.patching import around, in_each_keras
from distcheck.adapters.probe.taps.variables import Variables
from distcheck.adapters.probe.taps.watch import Watch


class Pieces:
    def __init__(self, watch: Watch, variables: Variables) -> None:
        self._variables = variables
        self._origins = watch.whereabouts.origins
        self._outputs: dict[int, list[Array]] | None = None
        self._inside_a_built_in = False
        self._flat_labels: set[int] = set()
        in_each_keras(self._install)

    def _install(self, keras: Any) -> None:
        around(keras.layers.Layer, "__call__", self._call)
        around(keras.losses.Loss, "__call__", self._call)

    def _call(self, original: Any, piece: Any, *args: Any, **kwargs: Any) -> Any:
        """What a layer of Keras's is made of is left out: that differs between versions."""
        if self._outputs is None or self._inside_a_built_in or id(piece) not in self._origins:
            return original(piece, *args, **kwargs)
        is_built_in = type(piece).__module__.startswith(("keras.", "tf_keras."))
        holds_others = hasattr(piece, "layers") or type(piece).__name__ == "CompileLoss"
        self._inside_a_built_in = is_built_in and not holds_others
        try:
            result = original(piece, *args, **kwargs)
        finally:
            self._inside_a_built_in = False
        if tf.executing_eagerly():
            leaves = [leaf for leaf in tf.nest.flatten(result) if isinstance(leaf, tf.Tensor)]
            numbers = [storable(leaf) for leaf in leaves if leaf.dtype.is_floating]
            self._outputs.setdefault(id(piece), []).extend(numbers)
            ranks = {len(arg.shape) for arg in args[:2] if hasattr(arg, "shape")}
            if self._origins[id(piece)].sort == "loss" and len(ranks) > 1:
                self._flat_labels.add(id(piece))
        return result

    @contextlib.contextmanager
    def recording(self) -> Iterator[dict[str, list[Array]]]:
        """Yields what will have the outputs of an eager step, in the order of their ends."""
        found: dict[str, list[Array]] = {}
        outputs: dict[int, list[Array]] = {}
        self._outputs = outputs
        try:
            yield found
        finally:
            self._outputs = None
        keys = self._keys()
        found |= {keys[piece]: arrays for piece, arrays in outputs.items()}

    def _keys(self) -> dict[int, str]:
        keys: dict[int, str] = {}
        counts: Counter[str] = Counter()
        for piece, origin in self._origins.items():
            counts[sort := f"{origin.spot} {type(origin.thing).__name__}"] += 1
            keys[piece] = f"{sort} {counts[sort]}"
        return keys

    def described(self) -> dict[str, Component]:
        return {
            key: Component(
                category=self._origins[piece].sort,
                location=self._origins[piece].spot,
                settings=_settings(self._origins[piece].thing),
                variables=self._own_variables(self._origins[piece].thing),
                has_flat_labels=piece in self._flat_labels,
            )
            for piece, key in self._keys().items()
        }

    def _own_variables(self, thing: Any) -> list[str]:
        return [found.key for found in map(self._variables.find, vars(thing).values()) if found]


def _settings(thing: Any) -> dict[str, Setting]:
    """A model's are those of its layers. A class of the user's need not be able to give any."""
    with contextlib.suppress(Exception):
        return {} if hasattr(thing, "layers") else dict(_flat(thing.get_config(), ""))
    return {}


def _flat(config: dict[str, Any], prefix: str) -> Iterator[tuple[str, Setting]]:
    for name, value in config.items():
        if isinstance(value, dict) and isinstance(value.get("config"), dict):
            yield from _flat(value["config"], f"{prefix}{name}.")
        elif value is None or isinstance(value, bool | int | float | str):
            yield prefix + name, value
        elif getattr(value, "shape", None) == ():
            yield prefix + name, float(value)
