"""The keeper of a worker on another host, where neither the supervisor nor its folder is.

It runs no code of a user's, so it can always tell where the worker stands, and always notices when
the controller has gone or cannot be reached. It then ends the worker and removes its folder.
The controller's end is in `hosts`.
"""

from __future__ import annotations

import base64
import contextlib
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from distcheck.adapters.message import Message
from distcheck.conformance.processes import descendants, messages, stacks
from distcheck.conformance.processes.channel import Channel, connect
from distcheck.conformance.processes.messages import Start

CHUNK_BYTES = 1 << 22


def split_off(start: Start) -> Start:
    """Returns only in the worker, with what now holds for it."""
    if pid := os.fork():  # The launcher may kill this one and its group, but not the keeper.
        sys.exit(os.waitpid(pid, 0)[1] != 0)
    os.setsid()
    channel, name = connect(start), secrets.token_hex(8)
    folder = os.path.realpath(tempfile.mkdtemp(prefix="distcheck-"))
    descendants.adopt_orphans()
    if pid := os.fork():
        _Keeper(channel, Path(folder), pid).serve(name)
    channel.socket.close()
    descendants.become_one()
    view = start.confinement
    if view:  # A seal would need a private network, and the cluster's is the real one.
        kept = [folder, *filter(os.path.isdir, view.kept[1:])]
        view = None if view.sealed else view.model_copy(update={"kept": kept, "changes": folder})
    return start.model_copy(update={"folder": folder, "confinement": view, "keeper": name})


class _Keeper:
    def __init__(self, channel: Channel, folder: Path, worker: int) -> None:
        self._channel, self._folder, self._worker = channel, folder, worker
        self._files = folder / "files"
        self._code: int | None = None

    def serve(self, name: str) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            self._files.mkdir()
            reply: Message = messages.Keeping(
                name=name, host=socket.gethostname(), files=str(self._files)
            )
            while True:
                request = self._channel.ask(reply, Message)
                try:
                    reply = self._answer(request)
                except OSError as error:
                    reply = messages.Refusal(reason=str(error))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            descendants.end_all([self._worker] if self._code is None else [])
            shutil.rmtree(self._folder, ignore_errors=True)
            os._exit(0)

    def _answer(self, request: Message) -> Message:
        match request:
            case messages.Examine(is_late=is_late):
                alive = self._poll() is None
                found = stacks.read(self._folder, self._worker, ask=is_late and alive)
                return messages.Examined(code=self._poll(), stacks=found)
            case messages.Append(name=name, data=data):
                with self._file(name).open("ab") as file:
                    file.write(base64.b64decode(data))
            case messages.Read(name=name, offset=offset):
                with self._file(name).open("rb") as file:
                    file.seek(offset)
                    return messages.Chunk(data=base64.b64encode(file.read(CHUNK_BYTES)).decode())
            case messages.Remove(names=names):
                for name in names:
                    self._file(name).unlink(missing_ok=True)
        return messages.Files(names=os.listdir(self._files))

    def _file(self, name: str) -> Path:
        return self._files / os.path.basename(name)

    def _poll(self) -> int | None:
        with contextlib.suppress(ChildProcessError):
            ended, status = os.waitpid(self._worker, os.WNOHANG)
            self._code = os.waitstatus_to_exitcode(status) if ended else None
        return self._code
