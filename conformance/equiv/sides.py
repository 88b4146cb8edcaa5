"""A side of a comparison: the program under the subject, or the baseline under no strategy."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from distcheck.adapters.errors import ProcessLost
from distcheck.adapters.message import Message
from distcheck.adapters.probe.archive import Archive
from distcheck.adapters.probe.protocol import Failed, FailureKind, Observations, Reply, Scalar
from distcheck.adapters.user_code.frames import of_dump, users_line
from distcheck.conformance.equiv.incidents import stopped_by
from distcheck.conformance.processes.sandbox.settings import Blocked

R = TypeVar("R", bound=Reply)

_numbers = itertools.count()


class Side(abc.ABC):
    """Anything that answers the probe's protocol. Measuring and diagnosis need no more of it."""

    def __init__(self, folder: Path, *, is_baseline: bool, processes: int = 1) -> None:
        self.is_baseline, self.processes, self._folder = is_baseline, processes, folder
        self.is_alone = is_baseline
        """Whether it has no strategy, and takes the rows of all replicas as one batch."""
        self.usable = True
        self.observed = Observations()
        self.own: dict[str, Scalar] = {}
        """The variables in which this side keeps its own values, such as its learning rate."""

    @property
    def setting(self) -> str:
        """Says where a baseline runs."""
        return "without a strategy" if self.is_alone else "in the old environment"

    @abc.abstractmethod
    def ask(self, request: Message, answer: type[R]) -> list[R]:
        """Returns the reply of each process, or raises SideFailed."""

    def tell_ahead(self, request: Message) -> None:  # noqa: B027
        """May have it do something meanwhile, whose answer is of no interest."""

    def path(self) -> str:
        """Returns a new name for a file."""
        return str(self._folder / f"equiv-{next(_numbers)}")

    def archives(self, path: str) -> list[Archive]:
        """Opens what each process wrote for `path`."""
        return [Archive(f"{path}-{rank}") for rank in range(self.processes)]


class SideFailed(Exception):
    """The program raised, hung or died."""

    def __init__(
        self,
        side: Side,
        reply: Failed,
        *,
        log: str = "",
        lost: ProcessLost | None = None,
        blocked: Sequence[Blocked] = (),
    ) -> None:
        """`blocked` is what the sandbox has kept this side from, if that may be the reason."""
        super().__init__(reply.text)
        self.side, self.reply, self.log, self.lost = side, reply, log, lost
        self.blocked = list(blocked)

    @property
    def is_the_subjects(self) -> bool:
        """Whether it can be a difference. That takes a baseline which does not fail."""
        return self.reply.is_the_programs and not (self.side.is_baseline or self.blocked)

    @property
    def whereabouts(self) -> str:
        """Where the user's code was when the process hung or died."""
        place = users_line(of_dump(self.lost.stacks)) if self.lost else ""
        return f"It was at {place}." if place else ""

    @property
    def advice(self) -> str:
        return "If it is only slow, raise --timeout." if self.lost and self.lost.hung else ""

    def explained(self) -> str:
        """Words it as the reason why there is no verdict."""
        if not self.reply.is_the_programs:
            return str(self)
        return (
            stopped_by(self.blocked, self._what_it_did()) if self.blocked else self._what_it_did()
        )

    def _what_it_did(self) -> str:
        if self.lost:
            where = f", even {self.side.setting}" if self.side.is_baseline else ""
            return f"{self}{where}. {self.advice}".strip() + f"\n{self.whereabouts}".rstrip()
        if self.reply.kind is FailureKind.EXITED:
            return f"it exits early with {self}\n{self.log}".strip()
        return f"it raises {self}"
