"""What the controller and the processes that it has timed say to one another."""

from __future__ import annotations

from distcheck.adapters.message import Message
from distcheck.reports.bench.model import OURS, Timing


class TimeAllReduce(Message):
    """A request to time the all-reduce at these sizes."""

    side: str = OURS
    """`OURS`, `TENSORFLOW` or `MPI`."""
    ranks: int
    sizes: list[int]
    algorithms: list[str] = []  # noqa: RUF012


class Environment(Message):
    """The versions and settings with which the timings are made."""

    facts: dict[str, str]


class Timed(Message):
    """One timing."""

    timing: Timing
