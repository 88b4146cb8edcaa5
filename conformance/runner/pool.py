"""The processes of one run: its supervisors, and idle groups that wait for their next case."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Mapping

from distcheck.adapters.errors import CannotRun, HostLost
from distcheck.adapters.subjects.subject import Description, Subject
from distcheck.conformance.processes.interpreter import Interpreter
from distcheck.conformance.processes.supervisor import Supervisor
from distcheck.conformance.processes.supervisors import Supervisors
from distcheck.conformance.runner import worker
from distcheck.conformance.runner.debugger_relay import Terminal
from distcheck.conformance.runner.group import Attempt, Group
from distcheck.conformance.suite.cases import Case
from distcheck.reports.common.text import printable
from distcheck.reports.suite.model import Difference


class Pool:
    """Starts groups and reuses idle ones. Each thread that uses it gets a group to itself."""

    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        interpreter: Interpreter | None = None,
        terminal: Terminal | None = None,
    ) -> None:
        """With `terminal`, a worker can open a debugger."""
        self.terminal, self.environment = terminal, environment
        self._supervisors = Supervisors(environment, interpreter)
        self._idle: dict[Subject, list[Group]] = defaultdict(list)
        self._lock = threading.Lock()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def supervisor(self, subject: Subject) -> Supervisor:
        """Subjects share one if they agree in needing TensorFlow, and in needing a network."""
        preload = worker.preload_tensorflow if subject.real else worker.preload_reference
        return self._supervisors.get(preload, isolate=bool(subject.tasks()) and not subject.listen)

    def describe(self, subject: Subject) -> Description:
        """Brings the subject up, and returns what it says of itself."""
        group = self._take(subject, fresh=False)
        self._idle[subject].append(group)
        return group.description

    def attempt(
        self, subject: Subject, case: Case, timeout: float, *, fresh: bool = False
    ) -> Attempt:
        """If a host is lost, the launcher gets one chance to start the workers anew."""
        try:
            return self._attempt(self._take(subject, fresh=fresh), subject, case, timeout)
        except HostLost as lost:
            print(printable(f"distcheck: {lost}. Starting {subject.name} again."), file=sys.stderr)
            try:
                return self._attempt(self._take(subject, fresh=True), subject, case, timeout)
            except CannotRun as error:
                raise CannotRun(f"{lost}, and then {error}") from None

    def debug(
        self, subject: Subject, case: Case, timeout: float, differences: list[Difference]
    ) -> bool:
        """Repeats a failed case under the debugger, and returns whether that has opened."""
        group = self._take(subject, fresh=True)
        try:
            group.attempt(case, timeout, differences)
        finally:
            group.children.close()  # The user may have changed anything in it.
        return group.was_debugged

    def _attempt(self, group: Group, subject: Subject, case: Case, timeout: float) -> Attempt:
        try:
            attempt = group.attempt(case, timeout)
        except CannotRun:
            group.children.close()
            raise
        self._supervisors.require_open()  # Or else we ended the group ourselves.
        if attempt.ends_group:
            group.children.close()
        else:
            self._idle[subject].append(group)
        return attempt

    def _take(self, subject: Subject, *, fresh: bool) -> Group:
        with self._lock:
            idle = self._idle[subject].pop() if self._idle[subject] else None
        if idle and fresh:
            idle.children.close()
        if idle and not fresh:
            return idle
        return Group(self.supervisor(subject), subject, terminal=self.terminal)

    def end_groups(self, subject: Subject) -> None:
        """Ends the idle groups of a subject."""
        for group in self._idle.pop(subject, []):
            group.children.close()

    def close(self) -> None:
        self._supervisors.stop_starting()
        for subject in list(self._idle):
            self.end_groups(subject)
        self._supervisors.close()
