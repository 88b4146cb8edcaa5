"""What the controller and the ranks of a kernel say to one another."""

from __future__ import annotations

from distcheck.adapters.message import Message
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.kernels.samples import Sample


class Join(Message):
    address: Address
    collectives: list[str]
    rank: int
    ports: list[int]
    """One for each rank."""


class Joined(Message):
    library: str
    version: str
    takes: dict[str, list[str]]
    """For each collective that it has, which of `op`, `root` and `out`."""


class TrySample(Message):
    collective: str
    area: str
    sample: Sample


class Tried(Message):
    """How it went on one rank."""

    outcome: str = ""
    """Empty if it went well."""
    evidence: dict[str, str] = {}  # noqa: RUF012
    digest: str = ""
    head: list[str] = []  # noqa: RUF012
    """With `digest`, for a result that all ranks must share: its first elements."""

    @property
    def has_raised(self) -> bool:
        return self.outcome.startswith("raises ")
