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


def what_is_outside(error: BaseException, taps: Taps) -> Location:
    """It is only a suspect, until the program has been seen to run wholly inside the scope."""
    for stack, made in _suspects(error, taps):
        # What must move is the statement in the function that has the scope.
        beside = [spot for spot in stack if (spot.file, spot.function) in taps.origins.distributing]
        if stack:
            return replace((beside or stack)[0], creates=made)
    return Location()


def _suspects(error: BaseException, taps: Taps) -> Iterator[tuple[list[Location], str]]:
    """Yields the stack that made each, and what it is, the likeliest first."""
    origins, variables = taps.watch.whereabouts.origins, taps.variables
    for compiled in reversed(taps.origins.compilations.values()):
        model = origins.get(id(compiled.thing))
        if model and model.in_scope and not compiled.in_scope:
            yield compiled.stack, "the model's optimizer and metrics"
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for thing in frame.f_locals.get("self"), *in_hand(frame):
            origin, found = origins.get(id(thing)), variables.find(thing)
            if origin and not origin.in_scope and origin.sort in ("optimizer", "metrics"):
                yield origin.stack, origin.spot.creates
            if found and found.variable.trainable and not found.in_scope:
                yield found.stack, f"the variable {found.name}"
    # AutoGraph may have replaced the traceback.
    for sort in "optimizer", "metrics":
        alike = [origin for origin in origins.values() if origin.sort == sort]
        if len(outside := [origin for origin in alike if not origin.in_scope]) == 1:
            yield outside[0].stack, outside[0].spot.creates
    weights = [found for found in variables.tracked if found.variable.trainable]
    if weights and not any(found.in_scope for found in weights):
        yield weights[0].stack, f"the variable {weights[0].name}"


def in_hand(frame: FrameType) -> Iterator[Any]:
    """The values of a frame's variables, and what is in their lists and dictionaries."""
    for name, value in frame.f_locals.items():
        with contextlib.suppress(TypeError):  # A dictionary's keys may have no order.
            yield from tf.nest.flatten(value) if name != "self" else []
