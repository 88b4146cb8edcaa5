"""The controller's end of the connection to a host agent."""

from __future__ import annotations

import base64
import os
import timeit
from pathlib import Path

from distcheck.adapters.errors import CannotRun, HostLost
from distcheck.adapters.message import Message
from distcheck.conformance.processes import messages
from distcheck.conformance.processes.channel import Channel, M
from distcheck.conformance.processes.host_agent import CHUNK_BYTES

_SECONDS = 30.0
"""How long to wait for an answer. TCP keepalive ends a dead connection sooner than this."""


class Host:
    """Another host that runs one worker. It reports the worker's status and transfers files."""

    def __init__(self, channel: Channel, hello: messages.AgentHello) -> None:
        self.name, self._files, self._channel = hello.host, hello.files, channel
        self._copied: dict[str, Path] = {}
        """By name, the local path of each file that both hosts have. Such files never change."""

    def _ask(self, request: Message, answer: type[M]) -> M:
        self._channel.send(request)
        try:
            reply = self._channel.receive(Message, _SECONDS)
        except (EOFError, TimeoutError):
            raise HostLost(f"the host {self.name} is lost, or cut off from this one") from None
        if isinstance(reply, messages.ErrorReply):
            raise CannotRun(f"on the host {self.name}: {reply.reason}")
        assert isinstance(reply, answer), reply
        return reply

    def worker_status(self, *, dump_stacks: bool) -> messages.WorkerStatus:
        """With `dump_stacks`, the worker is first made to dump its present stacks."""
        return self._ask(messages.GetWorkerStatus(dump_stacks=dump_stacks), messages.WorkerStatus)

    def round_trip(self) -> float:
        """Returns the network's round-trip time in seconds, as the least of three requests."""
        return min(timeit.repeat(lambda: self.worker_status(dump_stacks=False), number=1, repeat=3))

    def path_of(self, path: str) -> str:
        """Returns the path that a local file has on the other host."""
        return f"{self._files}/{os.path.basename(path)}"

    def upload(self, path: str) -> str:
        """Uploads a file unless the other host has it already, and returns its path there."""
        if (name := os.path.basename(path)) not in self._copied:
            with open(path, "rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    data = base64.b64encode(chunk).decode()
                    self._ask(messages.AppendToFile(name=name, data=data), messages.FileNames)
            self._copied[name] = Path(path)
        return self.path_of(path)

    def download_new(self, folder: Path) -> None:
        """Downloads the worker's new files into `folder`, and removes those deleted locally."""
        gone = [name for name, path in self._copied.items() if not path.exists()]
        for name in gone:
            del self._copied[name]
        names = self._ask(messages.RemoveFiles(names=gone), messages.FileNames).names
        for name in set(map(os.path.basename, names)) - self._copied.keys():
            self._copied[name] = folder / name
            with self._copied[name].open("wb") as file:
                while True:
                    chunk = self._ask(
                        messages.ReadFile(name=name, offset=file.tell()), messages.FileChunk
                    )
                    if file.write(base64.b64decode(chunk.data)) < CHUNK_BYTES:
                        break

    def close(self) -> None:
        """Closes the connection, upon which the host agent kills its worker."""
        self._channel.socket.close()
