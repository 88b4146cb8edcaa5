"""The supervisors of one run. Subjects with the same needs share one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.processes.interpreter import Interpreter
from distcheck.conformance.processes.supervisor import Supervisor

Preload = Callable[[], None] | None


class Supervisors:
    """Starts each when it is first needed. It is safe to use from several threads."""

    def __init__(
        self, environment: Mapping[str, str] | None = None, interpreter: Interpreter | None = None
    ) -> None:
        self._environment, self._interpreter = environment, interpreter
        self._started: dict[tuple[Preload, bool], Supervisor] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def get(self, preload: Preload, *, isolate: bool) -> Supervisor:
        """The arguments are those of a Supervisor. One that has ended is replaced."""
        key = preload, isolate
        with self._lock:
            self.require_open()
            if key in self._started and self._started[key].has_ended:
                self._started.pop(key).close()
            if key in self._started:
                return self._started[key]
            self._started[key] = new = Supervisor(
                preload, self._environment, isolate=isolate, interpreter=self._interpreter
            )
        if isolate:
            new.warn_if_exposed()
        return new

    def require_open(self) -> None:
        if self._is_closed:
            raise CannotRun("the run was stopped")

    def stop_starting(self) -> None:
        """From now on `get` and `require_open` raise."""
        with self._lock:
            self._is_closed = True

    def close(self) -> None:
        self.stop_starting()
        for supervisor in self._started.values():
            supervisor.close()
