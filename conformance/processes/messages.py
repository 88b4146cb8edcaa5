"""All that distcheck's processes say to one another. Each request stands before its answers.

What `equiv` and its probe say is in `adapters.probe.protocol`.

This module must not import NumPy. That starts threads, and the supervisor can enter a network
namespace only while it has none.
"""

from __future__ import annotations

from typing import Any

from distcheck.adapters.message import Message
from distcheck.adapters.probe.protocol import Settings
from distcheck.adapters.subjects.subject import Description, Subject, Task
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.processes.sandbox.settings import Blocked, Sandbox
from distcheck.conformance.suite.records import Record
from distcheck.reports.bench.model import Timing
from distcheck.reports.kernels.model import KernelResult


class Proceed(Message):
    """An answer that has nothing more to say."""


# Between the controller and the supervisor.


class Prepare(Message):
    folder: str
    controller: int
    preload: Address | None
    isolate: bool


class Start(Message):
    """Is also all that the new child is told, until it has connected."""

    entry: Address
    """A function of the child's channel."""
    folder: str
    secret: str
    path: list[str]
    launcher: list[str]
    sandbox: Sandbox | None = None
    loopback_only: bool = False
    """Whether its servers must be kept to the loopback, as it has no network of its own."""
    address: tuple[str, int] | None = None
    """Where the controller listens for other hosts. Without one, its socket is in `folder`."""
    variables: dict[str, str] = {}
    """Of the environment, since a launcher need not pass any other on."""
    keeper: str = ""
    """On another host, the child's keeper fills in its name."""
    shared_folder: str = ""
    """On another host, the keeper also fills in one that the ranks there have in common."""


class Started(Message):
    pid: int


class Poll(Message):
    pid: int


class Stop(Message):
    pid: int


class Exit(Message):
    code: int | None
    """Minus the signal, if one ended the child. None while it runs."""


class FindPorts(Message):
    count: int


class Ports(Message):
    numbers: list[int]
    private: bool
    """Whether servers on them can be kept from other hosts."""


# From any child.


class Hello(Message):
    pid: int
    why_no_sandbox: str = ""
    """If one was asked for, and the system offers none."""
    keeper: str = ""


class Refusal(Message):
    """The child has raised CannotRun."""

    reason: str


# Between the controller and a keeper. Files are given by their names, and their data in base 64.


class Keeping(Message):
    name: str
    host: str
    files: str
    """The folder for those that are moved."""


class Examine(Message):
    is_late: bool


class Examined(Message):
    code: int | None
    stacks: str
    blocked: list[Blocked]


class Append(Message):
    name: str
    data: str


class Remove(Message):
    names: list[str]


class Files(Message):
    names: list[str]


class Read(Message):
    name: str
    offset: int


class Chunk(Message):
    data: str


# To a process of a subject.


class FindRank(Message):
    subject: Subject


class Rank(Message):
    index: int
    address: str = ""
    """At which the other ranks can reach its server."""


class BringUp(Message):
    subject: Subject
    cluster: dict[str, list[str]]
    task: Task
    probe: Settings | None = None
    """If it is to be a side of `equiv`."""


class Ready(Message):
    description: Description | None = None
    """Servers and clients build no strategy, and have none."""


class RunCase(Message):
    check: Address
    parameters: dict[str, Any]
    mode: str


class Records(Message):
    records: list[Record]
    """One for each rank that lives in the process."""


# From a worker, in the middle of a case.


class Exchange(Message):
    value: Any


class Exchanged(Message):
    values: list[Any] | None
    """By rank. None if a rank has left the check without coming."""


class LoseLastWorker(Message):
    """Is exchanged like a value, except that the last rank is killed before the answer."""


class RestartServer(Message):
    task: Task


class CallInClient(Message):
    function: Address
    args: list[Any]


class Returned(Message):
    value: Any


# To a child that works by itself, and reports as it goes.


class CheckKernel(Message):
    """An empty list puts no limit."""

    kernel: Address | None = None
    collective: str = ""
    counts: list[int] = []
    dtypes: list[str] = []
    ops: list[str] = []
    timeout: float


class TimeAllReduce(Message):
    ranks: int
    sizes: list[int]
    algorithms: list[str] = []


class Generate(Message):
    function: Address
    """Takes the request, and yields messages."""
    request: CheckKernel | TimeAllReduce


class Doing(Message):
    what: str
    seconds: float
    """How long the child may take over its next message."""
    case: KernelResult | None = None
    """The case that a hang or a crash would now belong to."""


class Heading(Message):
    text: str


class Checked(Message):
    result: KernelResult


class Environment(Message):
    facts: dict[str, str]


class Timed(Message):
    timing: Timing


class Done(Message):
    pass
