"""Children that live and end together: starting them, hearing them, and saying how one was lost."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distcheck.adapters.errors import CannotRun, ProcessLost
from distcheck.adapters.message import Message
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.processes import messages
from distcheck.conformance.processes.channel import Channel, Deadline, M, socket_in
from distcheck.conformance.processes.messages import Exit, Hello, Refusal
from distcheck.conformance.processes.supervisor import Supervisor

STARTUP_SECONDS = 120.0
_HELLO_SECONDS = 5.0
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
    confined: bool


class Children:
    """Each connects to a socket in a folder that only this user can enter, and shows a token."""

    def __init__(
        self,
        supervisor: Supervisor,
        entry: Callable[[Channel], object],
        confinement: messages.Confinement | None = None,
    ) -> None:
        self._supervisor, self._entry = supervisor, Address.of(entry)
        self._confinement = confinement
        self._folder = Path(tempfile.mkdtemp(prefix="", dir=supervisor.folder))
        self._token = secrets.token_hex(16)
        self._log = self._folder / "log"
        self._log.touch()
        self._listener = socket.socket(socket.AF_UNIX)
        with socket_in(self._folder) as address:
            self._listener.bind(address)
        self._listener.listen(128)
        self._started: dict[int, int | None] = {}
        """What the supervisor has started, children or a launcher, with any exit code."""
        self._connected: list[Child] = []

    def start(self, count: int, launcher: Sequence[str] = ()) -> list[Child]:
        """Starts `count` children, or else one launcher that starts as many."""
        request = messages.Start(
            entry=self._entry,
            folder=str(self._folder),
            token=self._token,
            path=self._supervisor.path,
            launcher=list(launcher),
            confinement=self._confinement,
        )
        for _ in range(1 if launcher else count):
            self._started[self._supervisor.ask(request, messages.Started).pid] = None
        first, deadline = len(self._connected), Deadline(STARTUP_SECONDS)
        while len(self._connected) < first + count:
            self._wait([self._listener], deadline, [])
            self._admit(Channel(self._listener.accept()[0]))
        return self._connected[first:]

    def _admit(self, channel: Channel) -> None:
        with contextlib.suppress(EOFError, TimeoutError, ValueError):
            if (hello := channel.receive(Hello, _HELLO_SECONDS)).token == self._token:
                name = f"process {hello.pid}"
                self._connected.append(Child(hello.pid, channel, name, hello.confined))
                return
        channel.socket.close()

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
        _briefly(lambda: not self._started or self._one_has_ended())

    def _died(self) -> ProcessLost:
        self.let_end()
        codes = [self._stop(pid) for pid in list(self._started)]
        self._supervisor.require_room()
        code = next((code for code in codes if code != -signal.SIGKILL), -signal.SIGKILL)
        return ProcessLost(self._stacks([]), code=code)

    def _stop(self, pid: int) -> int | None:
        code = self._started.pop(pid)
        return self._supervisor.ask(messages.Stop(pid=pid), Exit).code if code is None else code

    def _stacks(self, late: list[Child]) -> str:
        """What crashed children left behind, and the present stacks of those that are late."""
        paths = {child: self._folder / f"stacks-{child.pid}" for child in self._connected}
        for child in late:
            with contextlib.suppress(OSError):
                os.kill(child.pid, signal.SIGUSR1)
        sizes: list[list[int]] = [[]]

        def are_written() -> bool:
            sizes.append([paths[child].stat().st_size for child in late])
            return all(sizes[-1]) and sizes[-1] == sizes[-2]

        _briefly(are_written, pause=0.1)
        texts = [
            f"{child.name}:\n" * (len(paths) > 1) + text
            for child, path in paths.items()
            if (text := path.read_text(errors="replace").partition("\nExtension modules:")[0])
        ]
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
            if child.pid in self._started:
                self._stop(child.pid)
            elif not Deadline(0).listen([child.channel.socket]):  # A launcher's, and still there.
                with contextlib.suppress(OSError):
                    os.kill(child.pid, signal.SIGKILL)

    def close(self) -> None:
        with contextlib.suppress(CannotRun):  # A supervisor that has ended took its children along.
            for child in list(self._connected):
                self.kill(child)
            self.let_end()
            for pid in list(self._started):
                self._stop(pid)
        for connection in [self._listener, *(child.channel.socket for child in self._connected)]:
            connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _briefly(is_over: Callable[[], bool], pause: float = 0.02) -> None:
    """Waits until something is over, but for two seconds at most."""
    for _ in range(round(2 / pause)):
        if is_over():
            return
        time.sleep(pause)
