"""The messages between distcheck's processes. Each request stands before its answers.

These start and watch processes. What a feature says to its children is in that feature's folder.

This module must not import NumPy, which starts threads: the supervisor can enter a network
namespace only while it has a single thread.
"""

from __future__ import annotations

from distcheck.adapters.message import Message
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.processes.sandbox.settings import Blocked, Sandbox


class Proceed(Message):
    """An empty answer, which tells the other process to continue."""


class Done(Message):
    """The last message of a conversation: there is no more work, or no more to report."""


# Between the controller and the supervisor.


class ConfigureSupervisor(Message):
    """The supervisor's settings, which are the first message that it gets."""

    folder: str
    controller: int
    preload: Address | None
    isolate: bool


class Start(Message):
    """A request to start a child. It is also all that the child knows until it has connected."""

    entry: Address
    """The function that the child calls, with its channel as the argument."""
    folder: str
    secret: str
    path: list[str]
    launcher: list[str]
    sandbox: Sandbox | None = None
    loopback_only: bool = False
    """Whether a broker must restrict its servers to the loopback, for lack of a namespace."""
    address: tuple[str, int] | None = None
    """Where the controller listens for other hosts. Without one, its socket is in `folder`."""
    variables: dict[str, str] = {}
    """Environment variables to set. A launcher passes on only the one that holds this message."""
    agent_id: str = ""
    """On another host, the child's host agent fills in its id."""
    shared_folder: str = ""
    """On another host, the host agent fills in a folder that all ranks there share."""


class Started(Message):
    """The answer to `Start`: the pid of the child, or of its launcher."""

    pid: int


class Poll(Message):
    """A request for a child's exit code, which does not wait for the child to end."""

    pid: int


class StopChild(Message):
    """A request to kill a child and its process group."""

    pid: int


class Exit(Message):
    """The answer to `Poll` and to `StopChild`."""

    code: int | None
    """Minus the signal, if one ended the child. None while it runs."""


class FindPorts(Message):
    """A request for free ports in the children's network."""

    count: int


class Ports(Message):
    """The answer to `FindPorts`."""

    numbers: list[int]
    private: bool
    """Whether servers on them can be kept from other hosts."""


# From any child.


class Hello(Message):
    """A child's first message."""

    pid: int
    why_no_sandbox: str = ""
    """The reason, if a sandbox was asked for and the system offers none."""
    agent_id: str = ""


class Rank(Message):
    """The rank that a launcher has given a process."""

    index: int
    address: str = ""
    """At which the other ranks can reach its server."""


class ErrorReply(Message):
    """The reason why a child or a host agent cannot go on. The controller raises CannotRun."""

    reason: str


# Between the controller and a host agent. A file is given by its name, and its data in base64.


class AgentHello(Message):
    """A host agent's first message."""

    agent_id: str
    host: str
    files: str
    """The agent's folder for transferred files."""


class GetWorkerStatus(Message):
    """A request for the status of a host agent's worker."""

    dump_stacks: bool


class WorkerStatus(Message):
    """The answer to `GetWorkerStatus`. The exit code is None while the worker runs."""

    code: int | None
    stacks: str
    blocked: list[Blocked]


class AppendToFile(Message):
    """A request to append data to a file on the agent's host."""

    name: str
    data: str


class RemoveFiles(Message):
    """A request to remove files on the agent's host."""

    names: list[str]


class FileNames(Message):
    """The answer to `AppendToFile` and to `RemoveFiles`: the files that the agent now has."""

    names: list[str]


class ReadFile(Message):
    """A request for one chunk of a file on the agent's host."""

    name: str
    offset: int


class FileChunk(Message):
    """The answer to `ReadFile`. A short chunk is the file's last."""

    data: str
