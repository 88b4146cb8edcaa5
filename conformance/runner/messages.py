"""What the controller and a strategy's processes say. Each request stands before its answers."""

from __future__ import annotations

from typing import Any

from distcheck.adapters.message import Message
from distcheck.adapters.probe.protocol import Settings
from distcheck.adapters.subjects.subject import Description, Subject, Task
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.suite.records import Record
from distcheck.reports.suite.model import Difference

# To a process of a subject.


class FindRank(Message):
    """A request that a process which a launcher has started find out its rank."""

    subject: Subject


class BringUp(Message):
    """A request that a process take up its task in a subject's cluster."""

    subject: Subject
    cluster: dict[str, list[str]]
    task: Task
    probe: Settings | None = None
    """Set if the process is to be a side of `equiv`."""


class Ready(Message):
    """The answer to `BringUp`."""

    description: Description | None = None
    """Servers and clients build no strategy, and have none."""


class RunCase(Message):
    """A request that a worker execute one case."""

    check: Address
    parameters: dict[str, Any]
    mode: str
    debug: list[Difference] | None = None
    """If set, the worker stops where the case fails. These are an earlier attempt's differences."""


class Records(Message):
    """The answer to `RunCase`."""

    records: list[Record]
    """One for each rank that lives in the process."""


# From a worker, in the middle of a case.


class Exchange(Message):
    """One rank's value, for the controller to pass to all ranks."""

    value: Any


class Exchanged(Message):
    """The answer to `Exchange` and to `LoseLastWorker`, once every rank has sent one."""

    values: list[Any] | None
    """By rank. None if a rank has left the check without coming."""


class LoseLastWorker(Message):
    """A request from every rank that the controller kill the last rank."""


class RestartServer(Message):
    """A request that the controller kill a server, and start another in its place."""

    task: Task


class CallInClient(Message):
    """A request that a new client of the cluster call a function."""

    function: Address
    args: list[Any]


class Returned(Message):
    """The answer to `CallInClient`: what the function returned."""

    value: Any


# From the debugger in a worker.


class Stopped(Message):
    """A request to open the debugger, at a breakpoint or at a failure."""

    breakpoint: str = ""
    """Its file and line."""


class OpenDebugger(Message):
    """The answer to `Stopped`."""

    allowed: bool


class Prompt(Message):
    """A request that the controller show the debugger's output, and read a line from the user."""

    text: str


class Typed(Message):
    """The answer to `Prompt`. The line is empty at the end of the input."""

    line: str


class QuitDebugger(Message):
    """A request to end the run."""
