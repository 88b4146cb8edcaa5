"""Children that live and end together: starting them, hearing them, and saying how one was lost."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import signal
import socket
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distcheck.adapters.errors import CannotRun, NoSandbox, ProcessLost
from distcheck.adapters.message import Message
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.processes import broker, folders, messages, network, stacks
from distcheck.conformance.processes.channel import Channel, Deadline, M, socket_in
from distcheck.conformance.processes.door import Door
from distcheck.conformance.processes.hosts import Host
from distcheck.conformance.processes.messages import Exit, Hello, Refusal
from distcheck.conformance.processes.sandbox.settings import Blocked, BlockedList, Sandbox
from distcheck.conformance.processes.supervisor import Supervisor

STARTUP_SECONDS = 120.0
_LOG_LINES = 20
_NOISE = re.compile(
    r"[IW]\d{4} |\d{4}-\d\d-\d\d [\d:.]+: [IW] |WARNING:(tensorflow|absl)|INFO:|WARNING: All log"
    r"|To enable the following instructions|.*(cuInit|Source Location Trace|cuda_status\.cc)"
)


@dataclass(eq=False)
class Child:
    pid: int
    channel: Channel
    name: str
    why_no_sandbox: str
    host: Host | None = None
    """If it is out of the supervisor's reach."""

    def __str__(self) -> str:
        return f"{self.name} on {self.host.name}" if self.host else self.name


class Children:
    """Each connects to a socket in a folder that only this user can enter, or else to a port."""

    def __init__(
        self,
        supervisor: Supervisor,
        entry: Callable[[Channel], object],
        sandbox: Sandbox | None = None,
    ) -> None:
        self._supervisor, self._entry = supervisor, Address.of(entry)
        self._sandbox = sandbox
        self._folder = Path(tempfile.mkdtemp(prefix="", dir=supervisor.folder))
        self._log = self._folder / "log"
        self._log.touch()
        self._started: dict[int, int | None] = {}
        """What the supervisor has started, children or a launcher, with any exit code."""
        self._has_launcher = False
        self._connected: list[Child] = []
        self._hosts: dict[str, Host] = {}
        """By the name of the keeper."""

    def start(self, count: int, launcher: Sequence[str] = (), listen: str = "") -> list[Child]:
        """Starts `count` children, or else one launcher that starts as many.

        With `listen` they may be on other hosts. The port is open only until all have connected.
        """
        listener, address = network.listen(listen) if listen else (self._local_listener(), None)
        request = messages.Start(
            entry=self._entry,
            folder=str(self._folder),
            secret=secrets.token_hex(32),
            path=self._supervisor.path,
            launcher=list(launcher),
            sandbox=self._sandbox,
            address=address,
            variables=self._supervisor.variables,
        )
        self._has_launcher |= bool(launcher)
        first, deadline = len(self._connected), Deadline(STARTUP_SECONDS)
        with contextlib.closing(Door(listener, request.secret)) as door:
            for _ in range(1 if launcher else count):
                self._started[self._supervisor.ask(request, messages.Started).pid] = None
            while len(self._connected) < first + count:
                try:
                    ready = self._wait(door.sockets, deadline, [])
                except ProcessLost as lost:
                    came = ", ".join(map(str, self._connected[first:])) or "none"
                    lost.stacks += f"Of {count} processes, these have connected: {came}" * lost.hung
                    raise
                if connection := door.attend(ready[-1]):
                    self._admit(Channel(connection))
        return self._connected[first:]

    def _local_listener(self) -> socket.socket:
        with socket_in(self._folder) as address:
            Path(address).unlink(missing_ok=True)
            return socket.create_server(address, family=socket.AF_UNIX, backlog=128)

    def _admit(self, channel: Channel) -> None:
        """A keeper connects before its worker does."""
        try:
            first = channel.receive(Message, STARTUP_SECONDS)
        except (EOFError, TimeoutError):
            raise self._died() from None
        if isinstance(first, messages.Keeping):
            self._hosts[first.name] = Host(channel, first)
        elif isinstance(first, Hello):
            name, host = f"process {first.pid}", self._hosts.get(first.keeper)
            self._connected.append(Child(first.pid, channel, name, first.why_no_sandbox, host))
            if first.why_no_sandbox and self._sandbox and self._sandbox.is_required:
                where = f"the host {host.name}" if host else "this system"
                raise NoSandbox(f"{where} has no sandbox: {first.why_no_sandbox}")

    def hear(self, speakers: list[Child], kind: type[M], deadline: Deadline) -> tuple[Child, M]:
        """Returns the next message of any of `speakers`, or raises ProcessLost or CannotRun."""
        # The others have nothing to say, so if they can be read, they have ended.
        sockets = {child.channel.socket: child for child in speakers + self._connected}
        child = next((child for child in speakers if child.channel.has_message), None)
        if child is None:
            ready = self._wait(list(sockets), deadline, speakers)
            child = sockets[min(ready, key=list(sockets).index)]
        try:
            message = child.channel.receive(Message, STARTUP_SECONDS)
        except (EOFError, TimeoutError):
            raise self._died() from None
        if isinstance(message, Refusal):
            raise CannotRun(message.reason)
        assert isinstance(message, kind), message
        return child, message

    def hear_all(self, speakers: list[Child], kind: type[M], seconds: float) -> list[M]:
        """Returns one message of each of `speakers`, in their order."""
        deadline = Deadline(seconds)
        heard: dict[Child, M] = {}
        while waiting := [child for child in speakers if child not in heard]:
            child, heard[child] = self.hear(waiting, kind, deadline)
        return [heard[child] for child in speakers]

    def _wait(self, sockets: list[socket.socket], deadline: Deadline, late: list[Child]) -> Any:
        while not (ready := deadline.listen(sockets)):
            if self._one_has_ended():  # A process that it started may still hold its socket.
                raise self._died()
            if deadline.left <= 0:
                self._supervisor.require_room()
                raise ProcessLost(self._stacks(late), seconds=deadline.seconds)
        return ready

    def _one_has_ended(self) -> bool:
        for pid in [pid for pid, code in self._started.items() if code is None]:
            self._started[pid] = self._supervisor.ask(messages.Poll(pid=pid), Exit).code
        return any(code is not None for code in self._started.values())

    def let_end(self) -> None:
        """Waits briefly for an end that is under way. A launcher then tidies up after its ranks."""
        stacks.briefly(lambda: not self._started or self._one_has_ended())

    def _died(self) -> ProcessLost:
        """Raises HostLost if it is a whole host."""

        def far_codes() -> list[int]:
            found = [child.host.examine(is_late=False) for child in self._connected if child.host]
            return [examined.code for examined in found if examined.code is not None]

        if self._hosts:  # Their launcher goes on as long as the keepers do.
            stacks.briefly(lambda: bool(far_codes()) or self._one_has_ended())
        else:
            self.let_end()
        far, where = far_codes(), self._stacks([]) if self._hosts else ""
        ended = [*far, *(code for code in self._started.values() if code is not None)]
        stopped = [self._stop(pid) for pid in list(self._started)]
        self._supervisor.require_room()
        if self._sandbox and broker.FAULT in ended:
            raise CannotRun(f"this is a fault of distcheck, in its sandbox.\n{self.log()}")
        code = next((code for code in [*ended, *stopped] if code != -signal.SIGKILL), None)
        if code is None or -signal.SIGKILL in ended:  # The others may have died of that.
            code = -signal.SIGKILL
        where = where if self._hosts else self._stacks([])
        return ProcessLost(where, code=code, by_launcher=self._has_launcher)

    def require_alive(self) -> None:
        """Raises ProcessLost if one has ended, which is then why another has reported an error."""
        if self._one_has_ended():
            raise self._died()

    def blocked(self) -> list[Blocked]:
        """What their sandbox has not let them do, so far."""
        far = [host.examine(is_late=False).blocked for host in self._hosts.values()]
        return [item for items in [BlockedList(self._folder).read(), *far] for item in items]

    def _stop(self, pid: int) -> int | None:
        code = self._started.pop(pid)
        return self._supervisor.ask(messages.Stop(pid=pid), Exit).code if code is None else code

    def _stacks(self, late: list[Child]) -> str:
        """What crashed children left behind, and the present stacks of those that are late."""
        several = len(self._connected) > 1
        texts = [f"No answer from {', '.join(map(str, late))}."] * bool(several and late)
        for child in self._connected:
            if child.host:
                text = child.host.examine(is_late=child in late).stacks
            else:
                text = stacks.read(self._folder, child.pid, ask=child in late)
            texts += [f"{child}:\n" * several + text] * bool(text)
        return "\n".join(texts).strip()

    def log_size(self) -> int:
        return self._log.stat().st_size

    def log(self, start: int = 0) -> str:
        """The last lines of output since `start`, without TensorFlow's routine ones."""
        with self._log.open("rb") as log:
            log.seek(max(start, log.seek(0, os.SEEK_END) - 20_000))
            lines = log.read().decode(errors="replace").splitlines()
        return "\n".join([line[:500] for line in lines if not _NOISE.match(line)][-_LOG_LINES:])

    def kill(self, child: Child) -> None:
        self._connected.remove(child)
        with child.channel.socket:
            if child.host:
                child.host.close()
            elif child.pid in self._started:
                self._stop(child.pid)
            elif not Deadline(0).listen([child.channel.socket]):  # A launcher's, and still there.
                with contextlib.suppress(OSError):
                    os.kill(child.pid, signal.SIGKILL)

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()
        with contextlib.suppress(CannotRun):  # A supervisor that has ended took its children along.
            for child in list(self._connected):
                self.kill(child)
            self.let_end()
            for pid in list(self._started):
                self._stop(pid)
        for child in self._connected:
            child.channel.socket.close()
        folders.remove(self._folder)
