"""Remembers where Keras objects were created, to tell which of the user's lines is responsible."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from types import FrameType
from typing import Any, Literal, NamedTuple

from distcheck.adapters.probe.stack import FunctionSet, is_users_frame, program_frames
from distcheck.adapters.user_code import expressions
from distcheck.adapters.user_code.location import Location

Category = Literal["layer", "loss", "metrics", "model", "optimizer", "schedule"]
"""Where `compile` has an argument for such an object, this is also that argument's name."""


class Creation(NamedTuple):
    """The record of where a layer, loss, metric, optimizer or schedule was created."""

    instance: Any
    category: Category
    stack: list[Location]
    """The user's frames, the innermost first."""
    in_scope: bool
    by_keras: bool
    """Whether Keras made it from a name or a function that `compile` was given."""

    @property
    def location(self) -> Location:
        if not self.stack:
            return Location()
        noun = "metric" if self.category == "metrics" else self.category
        name = str(getattr(self.instance, "name", "") or type(self.instance).__name__)
        location = replace(self.stack[0], creates=f"the {noun} {name.partition(':')[0]}")
        return location.at(self.category) if self.by_keras else location


class Creations:
    """The record of all Keras objects that a program has created, and of their classes' methods."""

    def __init__(self) -> None:
        self.by_id: dict[int, Creation] = {}
        """By the id of the instance, in the order of creation."""
        self.call_methods = FunctionSet()
        self.build_methods = FunctionSet()
        self._update_state_methods = FunctionSet()

    def add(self, creation: Creation) -> None:
        self.by_id[id(creation.instance)] = creation
        cls = type(creation.instance)
        self.call_methods.add_method(cls, "__call__")
        self.build_methods.add_method(cls, "build")
        self._update_state_methods.add_method(cls, "update_state")

    def location_of(self, instance: Any) -> Location:
        creation = self.by_id.get(id(instance))
        return creation.location if creation else Location()

    def current_location(self, frames: Iterable[FrameType] | None = None) -> Location:
        """The user's innermost frame. But inside a layer or loss of Keras's, what created that."""
        responsible = self._responsible(program_frames() if frames is None else frames)
        if isinstance(responsible, FrameType):
            return expressions.of_frame(responsible)
        return responsible

    def is_in_own_metric(self, frames: Iterable[FrameType]) -> bool:
        """Whether the responsible line is in the `update_state` of a class of the user's."""
        frame = self._responsible(frames)
        return isinstance(frame, FrameType) and self._update_state_methods.is_run_by(frame)

    def _responsible(self, frames: Iterable[FrameType]) -> FrameType | Location:
        """Returns a frame of the user's, or the location of a creation."""
        metric = Location()
        for frame in frames:
            if is_users_frame(frame):
                return frame
            if creation := self._entered_by(frame):
                if creation.category != "metrics":
                    return creation.location
                # If the user feeds the metric, then what it is fed is more likely to be wrong.
                metric = metric or creation.location
        return metric

    def _entered_by(self, frame: FrameType) -> Creation | None:
        if self.call_methods.is_run_by(frame) or self._update_state_methods.is_run_by(frame):
            return self.by_id.get(id(frame.f_locals.get("self")))
        return None
