"""The keeper of a worker on another host, where neither the supervisor nor its folder is.

It runs no code of a user's, so it can always tell where the worker stands, and always notices when
the controller has gone or cannot be reached. It then ends the worker and removes its folder.
The controller's end is in `hosts`.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import secrets
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from distcheck.adapters.message import Message
from distcheck.conformance.processes import descendants, folders, messages, stacks
from distcheck.conformance.processes.channel import Channel, connect
from distcheck.conformance.processes.messages import Start
from distcheck.conformance.processes.sandbox import caches
from distcheck.conformance.processes.sandbox.settings import BlockedList, Sandbox

CHUNK_BYTES = 1 << 22


def split_off(start: Start) -> Start:
    """Returns only in the worker, with what now holds for it."""
    if pid := os.fork():  # The launcher may kill this one and its group, but not the keeper.
        sys.exit(os.waitpid(pid, 0)[1] != 0)
    os.setsid()
    channel = connect(start)
    start.keeper = secrets.token_hex(8)
    start.folder = os.path.realpath(tempfile.mkdtemp(prefix="distcheck-"))
    name = hashlib.sha256(start.secret.encode()).hexdigest()[:16]  # Only the ranks can know it.
    start.shared_folder = os.path.join(os.path.dirname(start.folder), f"distcheck-{name}")
    os.makedirs(start.shared_folder, 0o700, exist_ok=True)
    made_caches = _prepare(start.sandbox, start.folder) if start.sandbox else []
    descendants.adopt_orphans()
    if pid := os.fork():
        _Keeper(channel, start, pid, made_caches).serve()
    channel.socket.close()
    descendants.become_one()
    return start


def _prepare(sandbox: Sandbox, folder: str) -> list[str]:
    """Gives the sandbox this host's folders and a proxy here. Returns the caches that it made."""
    # Only a keeper needs this module's libraries, which an old environment does not have.
    from distcheck.conformance.processes.sandbox.downloads import DownloadProxy

    sandbox.open_folders = [folder]
    if sandbox.downloads is not None:
        sandbox.downloads = DownloadProxy(folder).folder
    return caches.make(sandbox.program)


class _Keeper:
    def __init__(self, channel: Channel, start: Start, worker: int, made_caches: list[str]) -> None:
        self._channel, self._start, self._worker = channel, start, worker
        self._folder, self._made_caches = Path(start.folder), made_caches
        self._files = self._folder / "files"
        self._code: int | None = None

    def serve(self) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            self._files.mkdir()
            reply: Message = messages.Keeping(
                name=self._start.keeper, host=socket.gethostname(), files=str(self._files)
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
            folders.remove(self._folder)
            folders.remove(self._start.shared_folder)
            caches.remove_unused(self._made_caches)
            os._exit(0)

    def _answer(self, request: Message) -> Message:
        match request:
            case messages.Examine(is_late=is_late):
                alive = self._poll() is None
                found = stacks.read(self._folder, self._worker, ask=is_late and alive)
                blocked = BlockedList(self._start.shared_folder).read()
                return messages.Examined(code=self._poll(), stacks=found, blocked=blocked)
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
