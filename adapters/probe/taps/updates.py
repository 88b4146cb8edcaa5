"""Tells when a program opens a tape, takes a gradient, or is about to change a variable."""

from __future__ import annotations

from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.ops import gradients_util
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable, ResourceVariable

from distcheck.adapters.assignments import ASSIGNMENT_METHODS
from distcheck.adapters.patches import Patch
from distcheck.adapters.probe.taps.keras_layout import update_methods
from distcheck.adapters.probe.taps.patching import Declarations, Tap
from distcheck.adapters.probe.taps.program_state import ProgramState
from distcheck.adapters.probe.taps.variables import TrackedVariable, VariableTap


class UpdateListener(Protocol):
    """The receiver of what `UpdateTap` observes."""

    def on_tape(self) -> None: ...

    def on_gradient(self) -> None:
        """Is called only for the gradient of a variable."""

    def on_update(self) -> bool:
        """Says whether an optimizer is to go on. An assignment to a weight always does."""

    def on_write(self, tracked: TrackedVariable) -> None:
        """Is called for a variable that is no weight."""


class UpdateTap(Tap):
    """The tap that tells a listener of tapes, gradients, assignments and optimizers' updates."""

    def __init__(
        self, program: ProgramState, variables: VariableTap, listener: UpdateListener
    ) -> None:
        self._program, self._variables, self._listener = program, variables, listener

    def patches(self) -> Declarations:
        yield Patch(tf.GradientTape, "__enter__", self._open)
        yield Patch(tf.GradientTape, "gradient", self._gradient)
        yield Patch(gradients_util, "_GradientsHelper", self._graph_gradient)
        for name in ASSIGNMENT_METHODS:
            yield Patch(BaseResourceVariable, name, self._assign)
            yield Patch(ResourceVariable, name, self._assign)
        yield Patch(tf.compat.v1.train.Optimizer, "apply_gradients", self._apply)

    def keras_patches(self, keras: Any) -> Declarations:
        for optimizer, name in update_methods(keras):
            yield Patch(optimizer, name, self._apply)

    def _open(self, original: Any, tape: Any) -> Any:
        self._listener.on_tape()
        return original(tape)

    def _note_gradient(self, sources: Any) -> None:
        if any(map(self._variables.find, tf.nest.flatten(sources))):
            self._listener.on_gradient()

    def _gradient(
        self, original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._note_gradient(sources)
        return original(tape, target, sources, *args, **kwargs)

    def _graph_gradient(self, original: Any, ys: Any, xs: Any, *args: Any, **kwargs: Any) -> Any:
        self._note_gradient(xs)
        return original(ys, xs, *args, **kwargs)

    def _assign(self, original: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
        if (tracked := self._variables.find(variable)) and not self._program.in_step:
            tracked.set_at = self._program.creations.current_location() or tracked.set_at
        if tracked and variable.trainable:
            self._listener.on_update()
        elif tracked:
            self._listener.on_write(tracked)
        return original(variable, *args, **kwargs)

    def _apply(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if self._listener.on_update() else None
