"""Finds what a failing program has made outside the strategy's scope."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

import tensorflow as tf

from distcheck.adapters.probe.taps.installed import Taps
from distcheck.adapters.user_code.location import Location

_WITH_VARIABLES = ("optimizer", "metrics")


def what_is_outside(error: BaseException, taps: Taps) -> Location:
    """Where the likeliest suspect was created. Only a run wholly inside the scope can prove it."""
    for stack, description in _suspects(error, taps):
        if stack:
            # What must move is the statement in the function that has the scope.
            lines = taps.constructors.lines_of_scope_functions
            beside_the_scope = [location for location in stack if location.whole_line() in lines]
            return replace((beside_the_scope or stack)[0], creates=description)
    return Location()


def _suspects(error: BaseException, taps: Taps) -> Iterator[tuple[list[Location], str]]:
    """Yields the stack that created each suspect, and what it is, the likeliest first."""
    creations, variables = taps.program.creations.by_id, taps.variables
    for compilation in reversed(taps.constructors.compilations.values()):
        model = creations.get(id(compilation.instance))
        if model and model.in_scope and not compilation.in_scope:
            yield compilation.stack, "the model's optimizer and metrics"
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for value in frame.f_locals.get("self"), *local_values(frame):
            creation, tracked = creations.get(id(value)), variables.find(value)
            if creation and not creation.in_scope and creation.category in _WITH_VARIABLES:
                yield creation.stack, creation.location.creates
            if tracked and tracked.variable.trainable and not tracked.in_scope:
                yield tracked.stack, f"the variable {tracked.name}"
    # AutoGraph may have replaced the traceback.
    for category in _WITH_VARIABLES:
        alike = [creation for creation in creations.values() if creation.category == category]
        if len(outside := [creation for creation in alike if not creation.in_scope]) == 1:
            yield outside[0].stack, outside[0].location.creates
    weights = [tracked for tracked in variables.tracked if tracked.variable.trainable]
    if weights and not any(tracked.in_scope for tracked in weights):
        yield weights[0].stack, f"the variable {weights[0].name}"


def local_values(frame: FrameType) -> Iterator[Any]:
    """The values of a frame's variables, and what is in their lists and dictionaries."""
    for name, value in frame.f_locals.items():
        if name != "self":
            with contextlib.suppress(TypeError):  # A dictionary's keys may have no order.
                yield from tf.nest.flatten(value)
