"""The host agent: the parent of a worker on another host, which the supervisor cannot reach.

The agent runs no code of a user's. So it can always report the worker's status, and it always
notices when the controller has gone or cannot be reached. It then kills the worker and removes the
worker's folder. The controller's end of the connection is `hosts.Host`.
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


def fork_worker(start: Start) -> Start:
    """Turns this process into a host agent and its worker, and returns only in the worker.

    The result is `start`, with the agent's id and this host's folders filled in.
    """
    if pid := os.fork():  # The launcher may kill this process and its group, but not the agent.
        sys.exit(os.waitpid(pid, 0)[1] != 0)
    os.setsid()
    channel = connect(start)
    start.agent_id = secrets.token_hex(8)
    start.folder = os.path.realpath(tempfile.mkdtemp(prefix="distcheck-"))
    name = hashlib.sha256(start.secret.encode()).hexdigest()[:16]  # Only the ranks can know it.
    start.shared_folder = os.path.join(os.path.dirname(start.folder), f"distcheck-{name}")
    os.makedirs(start.shared_folder, 0o700, exist_ok=True)
    made_caches = _prepare_sandbox(start.sandbox, start.folder) if start.sandbox else []
    descendants.become_subreaper()
    if pid := os.fork():
        _HostAgent(channel, start, pid, made_caches).serve()
    channel.socket.close()
    descendants.start_session_tied_to_parent()
    return start


def _prepare_sandbox(sandbox: Sandbox, folder: str) -> list[str]:
    """Gives the sandbox a folder and a download proxy on this host. Returns the new caches."""
    # Only a host agent needs this module's libraries, which an old environment does not have.
    from distcheck.conformance.processes.sandbox.downloads import DownloadProxy

    sandbox.passthrough_folders = [folder]
    if sandbox.downloads is not None:
        sandbox.downloads = DownloadProxy(folder).folder
    return caches.make(sandbox.program)


class _HostAgent:
    """Answers the controller's requests about one worker and its files."""

    def __init__(self, channel: Channel, start: Start, worker: int, made_caches: list[str]) -> None:
        self._channel, self._start, self._worker = channel, start, worker
        self._folder, self._made_caches = Path(start.folder), made_caches
        self._files = self._folder / "files"
        self._code: int | None = None

    def serve(self) -> NoReturn:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            self._files.mkdir()
            reply: Message = messages.AgentHello(
                agent_id=self._start.agent_id, host=socket.gethostname(), files=str(self._files)
            )
            while True:
                request = self._channel.ask(reply, Message)
                try:
                    reply = self._answer(request)
                except OSError as error:
                    reply = messages.ErrorReply(reason=str(error))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            descendants.kill_all([self._worker] if self._code is None else [])
            folders.remove(self._folder)
            folders.remove(self._start.shared_folder)
            caches.remove_unused(self._made_caches)
            os._exit(0)

    def _answer(self, request: Message) -> Message:
        match request:
            case messages.GetWorkerStatus(dump_stacks=dump_stacks):
                alive = self._poll() is None
                found = stacks.read(self._folder, self._worker, dump_now=dump_stacks and alive)
                blocked = BlockedList(self._start.shared_folder).read()
                return messages.WorkerStatus(code=self._poll(), stacks=found, blocked=blocked)
            case messages.AppendToFile(name=name, data=data):
                with self._file(name).open("ab") as file:
                    file.write(base64.b64decode(data))
            case messages.ReadFile(name=name, offset=offset):
                with self._file(name).open("rb") as file:
                    file.seek(offset)
                    return messages.FileChunk(
                        data=base64.b64encode(file.read(CHUNK_BYTES)).decode()
                    )
            case messages.RemoveFiles(names=names):
                for name in names:
                    self._file(name).unlink(missing_ok=True)
        return messages.FileNames(names=os.listdir(self._files))

    def _file(self, name: str) -> Path:
        return self._files / os.path.basename(name)

    def _poll(self) -> int | None:
        with contextlib.suppress(ChildProcessError):
            ended, status = os.waitpid(self._worker, os.WNOHANG)
            self._code = os.waitstatus_to_exitcode(status) if ended else None
        return self._code
