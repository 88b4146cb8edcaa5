"""The channel between two processes: one message on each line, as JSON, over a socket."""

from __future__ import annotations

import contextlib
import json
import multiprocessing.connection
import os
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.message import KINDS, Message
from distcheck.conformance.processes import door
from distcheck.conformance.processes.messages import Start

M = TypeVar("M", bound=Message)

MOST_BYTES = 1 << 28
"""Of one message."""
_POLL_SECONDS = 0.25
_CONNECTING_SECONDS = 20.0


def encode(message: Message) -> str:
    """Unlike pydantic's own JSON, the standard library's can hold any string, and NaN."""
    return json.dumps([type(message).__name__, message], default=vars)


def decode(text: str | bytearray, kind: type[M]) -> M:
    """Raises ValueError unless `text` is a message of this kind."""
    match json.loads(text):
        case [str(name), fields] if name in KINDS:
            if isinstance(message := KINDS[name].model_validate(fields), kind):
                return message
    raise ValueError(f"expected a message {kind.__name__}, and got {text[:80]!r}")


@contextlib.contextmanager
def socket_in(folder: str | Path) -> Iterator[str]:
    """The address of a folder's Unix socket. It has room for 100 bytes, which a path may exceed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/s" if sys.platform == "linux" else f"{folder}/s"
    finally:
        os.close(descriptor)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()

    @property
    def has_message(self) -> bool:
        """Whether one came in behind the last. The socket then shows nothing to read."""
        return b"\n" in self._buffer

    def send(self, message: Message) -> None:
        """If the other end is gone, the next `receive` says so."""
        with contextlib.suppress(OSError):
            self.socket.settimeout(None)
            self.socket.sendall(encode(message).encode() + b"\n")

    def receive(self, kind: type[M], timeout: float | None = None) -> M:
        """Raises EOFError if the other end is gone, and TimeoutError if it stays silent."""
        self.socket.settimeout(timeout)
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            if searched > MOST_BYTES:
                raise CannotRun(f"a process has sent a message of more than {MOST_BYTES >> 20} MiB")
            try:
                self._buffer += self.socket.recv(1 << 20)
            except OSError as error:
                if error.errno is None:  # It is our own timeout, and no end of the connection.
                    raise
            if len(self._buffer) == searched:
                raise EOFError
        line = self._buffer[:end]
        del self._buffer[: end + 1]
        return decode(line, kind)

    def ask(self, request: Message, answer: type[M]) -> M:
        self.send(request)
        return self.receive(answer)


def connect(start: Start) -> Channel:
    """A child's channel to the controller. If there can be none, it ends the child."""
    try:
        if start.address:
            connection = socket.create_connection(start.address, _CONNECTING_SECONDS)
        else:
            connection = socket.socket(socket.AF_UNIX)
            with socket_in(start.folder) as address:
                connection.connect(address)
        door.knock(connection, start.secret)
    except OSError as error:
        where = f"at {start.address[0]}" if start.address else "(for other hosts, set `listen`)"
        sys.exit(f"The host {socket.gethostname()} cannot reach distcheck {where}: {error}")
    return Channel(connection)


class Deadline:
    """Counts only the time in which we are listening.

    A child is thus charged neither for our own work, nor for a time in which we were stopped, by
    Ctrl-Z or with the whole machine.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = self.left = seconds

    def listen(self, sockets: list[socket.socket]) -> list[Any]:
        """Waits for a moment, and returns the sockets that can be read."""
        moment, start = min(self.left, _POLL_SECONDS), time.monotonic()
        ready = multiprocessing.connection.wait(sockets, moment)
        self.left -= min(time.monotonic() - start, moment)
        # If we were stopped, the wait has ended without a look at what came in meanwhile.
        return ready or multiprocessing.connection.wait(sockets, 0)
