"""Counts a program's stages, each a `fit` or a training loop, and stops it at the wanted one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NoReturn

from distcheck.adapters.errors import BadProgram
from distcheck.adapters.probe import blame
from distcheck.adapters.probe.drivers.driver import Driver
from distcheck.adapters.probe.protocol import LoadProgram
from distcheck.adapters.probe.taps.installed import Taps
from distcheck.adapters.user_code.frames import calling_line
from distcheck.adapters.user_code.location import Location

TakeOver = Callable[[Callable[[], Driver]], NoReturn]
"""Makes a driver and serves it. It never returns, nor raises into the program, whose `finally`
might save or upload."""


class Stages:
    """The state of the search for the wanted stage, which the finders share."""

    def __init__(self, strategy: Any, taps: Taps, load: LoadProgram, take_over: TakeOver) -> None:
        self.strategy, self.taps, self.load, self._take_over = strategy, taps, load, take_over
        self.location = Location(load.file)
        """The user's line to name when a fault has none of its own."""
        self.fit_call = Location()
        """What gives `fit` its data: the call, or the `return` of a function that is written so."""
        self.repeat_failed_call: Callable[[], Any] | None = None
        """Repeats the call that has failed."""
        self.is_searching = False
        """Whether the program's own code is running, and not a driver or a `fit` that is passed."""
        self.is_single = False
        """Whether it is certain that there is only one stage."""
        self.passed: dict[Hashable, Any] = {}
        """What is kept of each stage that was passed, under all that identifies it."""
        self.count = 0

    @property
    def next_is_wanted(self) -> bool:
        return self.count + 1 == self.load.stage

    @contextlib.contextmanager
    def searching(self, is_searching: bool = True) -> Iterator[None]:
        before, self.is_searching = self.is_searching, is_searching
        try:
            yield
        finally:
            self.is_searching = before

    def take_over(self, make_driver: Callable[[], Driver]) -> NoReturn:
        self.is_searching = False
        self._take_over(make_driver)

    def fail(self, error: Exception, repeat: Callable[[], Any] | None = None) -> NoReturn:
        """Reports the error without raising it into the program, which might go on."""
        self.repeat_failed_call = repeat

        def make_driver() -> Driver:
            blame.mark_as_from_the_program(error)
            raise error

        self.take_over(make_driver)

    def refuse(self, reason: str) -> NoReturn:
        self.location = calling_line() or self.location
        self.fail(BadProgram(reason))

    def pass_stage(self, kept: Any, *keys: Hashable) -> None:
        self.count += 1
        self.passed |= dict.fromkeys(keys, kept)
