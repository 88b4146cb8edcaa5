"""What the taps share: where the program is, and what has been noticed of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from distcheck.adapters.probe.protocol import Fact, Observations
from distcheck.adapters.probe.taps.patching import around
from distcheck.adapters.probe.taps.whereabouts import Whereabouts
from distcheck.adapters.user_code.location import Location


class Watch:
    def __init__(self) -> None:
        self.observed = Observations()
        self.whereabouts = Whereabouts()
        self.stepping = False
        """Whether what now runs, or is traced, may be a training step."""
        self.running = False
        """Whether that is inside `strategy.run`."""

    def mark(self, fact: Fact, spot: Location | None = None) -> None:
        if fact not in self.observed.facts:
            self.observed.facts[fact] = self.whereabouts.here() if spot is None else spot

    def mark_chance(self, source: str) -> None:
        self.observed.randomness.setdefault(source, self.whereabouts.here())

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        before, self.stepping = self.stepping, True
        try:
            yield
        finally:
            self.stepping = before

    def follow(self, strategy: Any) -> None:
        around(type(strategy), "run", self._run)

    def _run(self, run: Any, *args: Any, **kwargs: Any) -> Any:
        before, self.running = self.running, True
        try:
            return run(*args, **kwargs)
        finally:
            self.running = before
