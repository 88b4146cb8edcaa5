"""A group: the worker processes in which one instance of a subject lives."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from distcheck.adapters.subjects import CannotRun, Subject
from distcheck.conformance.cases import Case
from distcheck.conformance.runner.channel import Channel, wait
from distcheck.conformance.runner.nursery import Nursery
from distcheck.reports.model import Status

STARTUP_SECONDS = 120.0
_POLL_SECONDS = 0.1
_LOG_LINES = 20
_NOISE = re.compile(
    r"[IW]\d{4} |\d{4}-\d\d-\d\d [\d:.]+: [IW] |WARNING:(tensorflow|absl)|INFO:|WARNING: All log"
    r"|To enable the following instructions"
)


@dataclass
class Attempt:
    """One execution of a case."""

    records: list[dict[str, Any]] = field(default_factory=list)
    """By rank. Empty if the group died or hung."""
    ended: Status | None = None
    """`crash` or `timeout`."""
    how: str = ""
    stacks: str = ""
    log: str = ""
    seconds: float = 0.0
    fresh: bool = True
    """Whether no other case had run in the group."""

    @property
    def spoils_group(self) -> bool:
        """A rank that left a check early may pair its next collective with a peer's current one."""
        return bool(self.ended) or any(record["spoiled"] for record in self.records)


class Group:
    def __init__(self, nursery: Nursery, subject: Subject) -> None:
        self._nursery = nursery
        self._subject = subject
        self._folder = Path(tempfile.mkdtemp(prefix="", dir=nursery.folder))
        self._log = self._folder / "log"
        self._log.touch()
        self._started: list[int] = []
        self._channels: list[Channel] = []
        self._pids: list[int] = []
        self._fresh = True
        try:
            self.description: dict[str, Any] = self._bring_up()
        except BaseException:
            self.close()
            raise

    def _bring_up(self) -> dict[str, Any]:
        name = self._subject.name
        try:
            self._connect()
            replies = self._gather(time.monotonic() + STARTUP_SECONDS, final="error")
        except EOFError:
            how = self._how_it_ended()
            raise CannotRun(f"{name} died while starting ({how}).\n{self._tail(0)}") from None
        except TimeoutError:
            raise CannotRun(
                f"{name} did not start within {STARTUP_SECONDS:g} s.\n{self._stacks(ask=True)}"
            ) from None
        for reply in replies:
            if "error" in reply:
                raise CannotRun(reply["error"])
        description: dict[str, Any] = replies[0]["ready"]
        return description

    def _connect(self) -> None:
        """The socket is in a folder that only this user can enter, and asks for a token too."""
        token, address = secrets.token_hex(16), str(self._folder / "s")
        job = {
            "subject": asdict(self._subject),
            "address": address,
            "token": token,
            "folder": str(self._folder),
            "path": [os.getcwd(), *filter(None, sys.path)],
        }
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen()
            listener.settimeout(_POLL_SECONDS)
            self._started.append(self._nursery.start(job | {"rank": 0}, self._log))
            deadline = time.monotonic() + STARTUP_SECONDS
            while not self._channels:
                try:
                    channel = Channel(listener.accept()[0])
                except TimeoutError:
                    if any(map(self._nursery.has_ended, self._started)):
                        raise EOFError from None
                    if time.monotonic() > deadline:
                        raise
                    continue
                hello = channel.receive(STARTUP_SECONDS)
                if hello.get("token") == token:
                    self._channels.append(channel)
                    self._pids.append(hello["pid"])

    def attempt(self, case: Case, timeout: float) -> Attempt:
        attempt = Attempt(fresh=self._fresh)
        self._fresh = False
        log_start, start = self._log.stat().st_size, time.monotonic()
        request = {"address": case.check.address, "parameters": case.parameters, "mode": case.mode}
        try:
            for channel in self._channels:
                channel.send(request)
            replies = self._gather(start + timeout, final="")
            attempt.records = [reply["record"] for reply in replies]
        except TimeoutError:
            attempt.ended, attempt.how = "timeout", f"No answer within {timeout:g} s."
            attempt.stacks = self._stacks(ask=True)
        except (EOFError, ConnectionError):
            attempt.ended, attempt.how = "crash", self._how_it_ended()
            attempt.stacks = self._stacks(ask=False)
        attempt.seconds = time.monotonic() - start
        attempt.log = self._tail(log_start)
        return attempt

    def _gather(self, deadline: float, final: str) -> list[dict[str, Any]]:
        """Returns one message from each rank, or just the first that has the key `final`."""
        replies: dict[int, dict[str, Any]] = {}
        while waiting := [c for rank, c in enumerate(self._channels) if rank not in replies]:
            ready = wait(waiting, min(deadline - time.monotonic(), 1.0))
            if not ready and any(map(self._nursery.has_ended, self._started)):
                raise EOFError  # A process that it started still holds its socket.
            if not ready and time.monotonic() >= deadline:
                raise TimeoutError
            for channel in ready:
                reply = replies[self._channels.index(channel)] = channel.receive(STARTUP_SECONDS)
                if final in reply:
                    return [reply]
        return [replies[rank] for rank in sorted(replies)]

    def _how_it_ended(self) -> str:
        codes = [self._nursery.stop(pid) for pid in self._started]
        self._started = []
        code = next((code for code in codes if code != -signal.SIGKILL), codes[0])
        return signal.Signals(-code).name if code < 0 else f"exit code {code}"

    def _stacks(self, *, ask: bool) -> str:
        paths = [self._folder / f"stacks-{pid}" for pid in self._pids]
        if ask:
            for pid in self._pids:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGUSR1)
            sizes: list[int] = []
            for _ in range(20):  # Until they have all been written.
                time.sleep(_POLL_SECONDS)
                before, sizes = sizes, [path.stat().st_size for path in paths]
                if all(sizes) and sizes == before:
                    break
        texts = [path.read_text(errors="replace") for path in paths]
        text = "\n".join(texts).partition("\nExtension modules:")[0]
        return re.sub(r'File "[^"]*-packages/', 'File "', text).strip()

    def _tail(self, start: int) -> str:
        with self._log.open("rb") as log:
            log.seek(max(start, log.seek(0, os.SEEK_END) - 20_000))
            lines = log.read().decode(errors="replace").splitlines()
        return "\n".join([line[:500] for line in lines if not _NOISE.match(line)][-_LOG_LINES:])

    def close(self) -> None:
        with contextlib.suppress(CannotRun):  # A nursery that has ended took its workers along.
            while self._started:
                self._nursery.stop(self._started.pop())
        for channel in self._channels:
            channel.close()
        shutil.rmtree(self._folder, ignore_errors=True)
