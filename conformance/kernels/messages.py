"""What the controller and a kernel's processes say. Each request stands before its answer."""

from __future__ import annotations

from typing import Any

from distcheck.adapters.message import Message
from distcheck.conformance.kernels.subjects import KernelSubject
from distcheck.conformance.kernels.tasks import Task
from distcheck.reports.suite.model import Difference, Raised


class LoadKernel(Message):
    subject: KernelSubject
    rank: int
    ports: list[int]
    """One for each process."""


class KernelLoaded(Message):
    takes: dict[str, list[str]]
    """For each collective that it has, which of `op`, `root` and `out`."""
    is_schedule: bool = False
    only_ranks: int | None = None
    """Of one Schedule, which is no function of the rank count."""
    library: str = ""
    version: str = ""


class TryTask(Message):
    task: Task


class Tried(Message):
    """How it went in one process."""

    outcome: str = ""
    """Empty if it went well."""
    text: str = ""
    """What is wrong, or a remark on what is right."""
    difference: Difference | None = None
    raised: Raised | None = None
    digest: str = ""
    head: list[Any] = []  # noqa: RUF012
    """With `digest`, for a result that all ranks must share: its first elements."""
