"""The controller's end of the supervisor: the process from which all children descend.

The supervisor runs no code of a user's, so it always notices when the controller has gone. It
then ends every descendant, and removes the temporary folder. Its code is in `fork_server`.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from distcheck.adapters.errors import NO_ROOM, CannotRun, SupervisorKilled
from distcheck.adapters.keras_versions import LEGACY_KERAS_VARIABLE
from distcheck.adapters.message import Message
from distcheck.adapters.tf import gpus
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.processes import folders, fork_server, loopback
from distcheck.conformance.processes.channel import Channel, M
from distcheck.conformance.processes.interpreter import Interpreter
from distcheck.conformance.processes.messages import ConfigureSupervisor, FindPorts, Ports

_LEAST_ROOM = 1 << 20
_ENDING_SECONDS = 1.0
_DEFAULTS = {"TF_CPP_MIN_LOG_LEVEL": "2", "PYTHONUNBUFFERED": "1", **gpus.VARIABLES}
_PASSED_ON = (LEGACY_KERAS_VARIABLE,)


class Supervisor:
    """The controller's handle on the supervisor process. It is safe to use from several threads."""

    def __init__(
        self,
        preload: Callable[[], None] | None = None,
        environment: Mapping[str, str] | None = None,
        *,
        isolate: bool = False,
        interpreter: Interpreter | None = None,
    ) -> None:
        """Starts the process.

        `preload` imports what all children need. `isolate` asks for a network namespace.
        `interpreter` is another Python to run in.
        """
        self.folder = Path(tempfile.mkdtemp(prefix="distcheck-"))
        self.path = [os.getcwd(), *([] if interpreter else filter(None, sys.path))]
        """Where the children look for the user's modules."""
        try:
            import_variables = (
                interpreter.link_packages(self.folder / "packages") if interpreter else {}
            )
        except BaseException:
            folders.remove(self.folder)
            raise
        usual = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}
        chosen = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        self.variables = usual | chosen | dict(environment or {})
        """The environment variables that every child needs."""
        ours, theirs = socket.socketpair()
        self._channel, self._lock = Channel(ours), threading.Lock()
        address = Address.of(preload) if preload else None
        self._channel.send(
            ConfigureSupervisor(
                folder=str(self.folder), controller=os.getpid(), preload=address, isolate=isolate
            )
        )
        with theirs, (self.folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                fork_server.python_command(
                    fork_server.main, interpreter.command if interpreter else ()
                ),
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                env=os.environ | self.variables | import_variables,
                start_new_session=True,  # Ctrl-C is for the controller alone.
            )

    def ask(self, request: Message, answer: type[M]) -> M:
        with self._lock:
            try:
                return self._channel.ask(request, answer)
            except (EOFError, OSError):
                log = self.folder / "log"
            except BaseException:  # After Ctrl-C, the answer would be taken for the next one.
                self.close()
                raise
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._process.wait(_ENDING_SECONDS) == -signal.SIGKILL:
                raise SupervisorKilled("the process that starts workers was killed (SIGKILL)")
        last = log.read_text(errors="replace")[-1000:] if log.exists() else ""
        raise CannotRun(f"the process that starts workers has ended. {last.strip()}")

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def warn_if_exposed(self) -> None:
        """Prints a warning if other hosts could reach the children's servers."""
        if not self.ask(FindPorts(count=0), Ports).private:
            print(f"distcheck: {loopback.EXPOSED}", file=sys.stderr)

    def require_disk_space(self, message: str = "") -> None:
        """Raises CannotRun if a child's failure may be due to a full disk, and so proves nothing.

        This writes a test file. The child may already have removed what filled the disk, so its
        error `message` is also searched for the C library's own text for a full disk. TensorFlow's
        errors carry that text, but no errno.
        """
        try:
            with tempfile.TemporaryFile(dir=self.folder) as probe:
                probe.write(bytes(_LEAST_ROOM))
        except OSError as error:
            message = str(error.strerror)
        else:
            if not any(os.strerror(code) in message for code in NO_ROOM):
                return
        raise CannotRun(
            f"a process could not write: {message}\nThe temporary folder is {self.folder.parent}. "
            "If it is full, set TMPDIR to another."
        )

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)  # Wakes a thread that is asking.
        self._process.terminate()
        self._process.wait()
        self._channel.socket.close()
        folders.remove(self.folder)
