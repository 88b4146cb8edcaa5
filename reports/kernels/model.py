"""What `distcheck kernels` found."""

from __future__ import annotations

from dataclasses import dataclass, field

from distcheck.reports.kernels.graph import Graph

Evidence = dict[str, str]
"""Labelled lines."""


@dataclass(frozen=True)
class KernelResult:
    area: str
    label: str
    status: str
    """`pass`, `fail`, `crash` or `timeout`."""
    facets: dict[str, str] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=dict)
    note: str = ""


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
