"""Tells which spot of the user's is responsible for what the program is doing at this moment."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from distcheck.adapters.user_code import expressions
from distcheck.adapters.user_code.frames import is_users, written
from distcheck.adapters.user_code.location import Location

_PROBE = str(Path(__file__).parents[1])
_DRIVING = (f"{_PROBE}/drivers/", f"{_PROBE}/steps.py", f"{_PROBE}/server.py")
"""Whatever of the user's lies beyond these only waits for the probe."""
_ENTRANCES = ("__call__", "update_state")


class Origin(NamedTuple):
    """How a layer, loss, metric, optimizer or schedule came about."""

    thing: Any
    sort: str
    """Also the name of `compile`'s argument for it, if there is one."""
    stack: list[Location]
    """The user's frames, the innermost first."""
    in_scope: bool
    by_keras: bool
    """Whether Keras made it from a name or a function that `compile` was given."""

    @property
    def spot(self) -> Location:
        kind = self.sort.removesuffix("s") if self.sort == "metrics" else self.sort
        name = str(getattr(self.thing, "name", "") or type(self.thing).__name__).partition(":")[0]
        made = replace(self.stack[0], creates=f"the {kind} {name}") if self.stack else Location()
        return made.at(self.sort) if self.by_keras and made else made


def live() -> Iterator[FrameType]:
    """The caller's frames, from the innermost up to where the probe drives the program."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not frame.f_code.co_filename.startswith(_DRIVING):
        yield frame
        frame = frame.f_back


def is_of_the_user(frame: FrameType) -> bool:
    return is_users(written(frame, frame.f_lineno).file)


def users_stack(frames: Iterable[FrameType] | None = None) -> list[Location]:
    """The innermost first."""
    return [
        expressions.of_frame(f) for f in (live() if frames is None else frames) if is_of_the_user(f)
    ]


class Whereabouts:
    def __init__(self) -> None:
        self.origins: dict[int, Origin] = {}
        """By the id of the thing, in the order of making."""

    def of(self, thing: Any) -> Location:
        return self.origins[id(thing)].spot if id(thing) in self.origins else Location()

    def here(self, frames: Iterable[FrameType] | None = None) -> Location:
        """The user's innermost frame. But inside a layer or a loss of Keras's, what made that."""
        metric = Location()
        for frame in live() if frames is None else frames:
            if is_of_the_user(frame):
                return expressions.of_frame(frame)
            if frame.f_code.co_name not in _ENTRANCES:
                continue
            if not (origin := self.origins.get(id(frame.f_locals.get("self")))):
                continue
            if origin.sort != "metrics":
                return origin.spot
            metric = metric or origin.spot  # If the user feeds it, that is what can be wrong.
        return metric
