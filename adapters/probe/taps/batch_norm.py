"""Synchronises batch normalisation while a step calls it. At all other times it is as written."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from distcheck.adapters.patches import Patch
from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.probe.taps.patching import Declarations, Tap
from distcheck.adapters.probe.taps.program_state import ProgramState


class BatchNormTap(Tap):
    """The tap that notices unsynchronised batch normalisation, and can synchronise it."""

    def __init__(self, program: ProgramState) -> None:
        self._program, self.synchronise = program, False
        self._callers: Counter[int] = Counter()
        """For each layer that the program leaves unsynchronised, how many replicas are in it."""
        self._written: dict[int, dict[str, Any]] = {}
        """For each layer that a replica is in, its settings as the program has them."""

    def keras_patches(self, keras: Any) -> Declarations:
        yield Patch(keras.layers.BatchNormalization, "__call__", self._enter)
        yield Patch(keras.layers.BatchNormalization, "call", self._call)

    @contextlib.contextmanager
    def as_written(self) -> Iterator[None]:
        before, self.synchronise = self.synchronise, False
        try:
            yield
        finally:
            self.synchronise = before

    def _enter(self, original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        key = id(layer)
        if not self._program.in_step or (layer.synchronized and not self._callers[key]):
            return original(layer, *args, **kwargs)
        fused = bool(layer.built and getattr(layer, "fused", False))  # Only Keras 2 has that.
        self._written.setdefault(key, {"synchronized": False, "fused": fused})
        self._callers[key] += 1
        if self.synchronise:
            vars(layer).update({"synchronized": True, "fused": False})
        try:
            return original(layer, *args, **kwargs)
        finally:
            self._callers[key] -= 1
            if not self._callers[key]:
                vars(layer).update(self._written.pop(key))

    def _call(self, call: Any, layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        training = args[0] if args else kwargs.get("training")
        learning = training is not None and training is not False and layer.trainable
        unsynchronised = self._callers[id(layer)] or not layer.synchronized
        if self._program.in_step and learning and unsynchronised:
            self._program.note_fact(Fact.BATCH_NORM, self._program.creations.location_of(layer))
        return call(layer, inputs, *args, **kwargs)
