"""What `distcheck kernels` found in an MSCCL file."""

from __future__ import annotations

from dataclasses import dataclass

from distcheck.reports.kernels.graph import Graph


@dataclass(frozen=True)
class ScheduleFault:
    cause: str
    text: str
    steps: list[tuple[str, str]]
    """Where each is, and its part in the fault."""
    example: str
    allowed: bool

    @property
    def hint(self) -> str:
        if self.cause == "order" and not self.allowed:
            return "If the ranks may differ in their last bits, give --allow order."
        return ""


@dataclass(frozen=True)
class ScheduleFile:
    """The verdict on an MSCCL file."""

    path: str
    collective: str
    ranks: int
    summary: str
    faults: list[ScheduleFault]
    remarks: list[str]
    graph: Graph

    @property
    def is_right(self) -> bool:
        return all(fault.allowed for fault in self.faults)

    @property
    def verdict(self) -> str:
        if not self.is_right:
            return "Wrong"
        if self.faults:
            return "Proven for every interleaving, apart from the order"
        return "Proven for every interleaving"
