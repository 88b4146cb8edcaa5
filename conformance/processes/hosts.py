"""The controller's end of a keeper: it asks after a worker on another host, and moves its files."""

from __future__ import annotations

import base64
import os
import timeit
from pathlib import Path

from distcheck.adapters.errors import CannotRun, HostLost
from distcheck.adapters.message import Message
from distcheck.conformance.processes import messages
from distcheck.conformance.processes.channel import Channel, M
from distcheck.conformance.processes.keeper import CHUNK_BYTES

_SECONDS = 30.0
"""The system gives up a silent host before this."""


class Host:
    def __init__(self, channel: Channel, about: messages.Keeping) -> None:
        self.name, self._files, self._channel = about.host, about.files, channel
        self._known: dict[str, Path] = {}
        """The files that are both there and here. None changes once it has been written."""

    def _ask(self, request: Message, answer: type[M]) -> M:
        self._channel.send(request)
        try:
            reply = self._channel.receive(Message, _SECONDS)
        except (EOFError, TimeoutError):
            raise HostLost(f"the host {self.name} is lost, or cut off from this one") from None
        if isinstance(reply, messages.Refusal):
            raise CannotRun(f"on the host {self.name}: {reply.reason}")
        assert isinstance(reply, answer), reply
        return reply

    def examine(self, *, is_late: bool) -> messages.Examined:
        return self._ask(messages.Examine(is_late=is_late), messages.Examined)

    def round_trip(self) -> float:
        """The seconds that the quickest of a few answers takes."""
        return min(timeit.repeat(lambda: self.examine(is_late=False), number=1, repeat=3))

    def path_of(self, path: str) -> str:
        """What a file of the controller's is called there."""
        return f"{self._files}/{os.path.basename(path)}"

    def put(self, path: str) -> str:
        if (name := os.path.basename(path)) not in self._known:
            with open(path, "rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    data = base64.b64encode(chunk).decode()
                    self._ask(messages.Append(name=name, data=data), messages.Files)
            self._known[name] = Path(path)
        return self.path_of(path)

    def collect(self, folder: Path) -> None:
        """Copies what the worker has written, and removes there what is gone here."""
        gone = [name for name, path in self._known.items() if not path.exists()]
        for name in gone:
            del self._known[name]
        names = self._ask(messages.Remove(names=gone), messages.Files).names
        for name in set(map(os.path.basename, names)) - self._known.keys():
            self._known[name] = folder / name
            with self._known[name].open("wb") as file:
                while True:
                    chunk = self._ask(messages.Read(name=name, offset=file.tell()), messages.Chunk)
                    if file.write(base64.b64decode(chunk.data)) < CHUNK_BYTES:
                        break

    def close(self) -> None:
        """The keeper then ends its worker."""
        self._channel.socket.close()
