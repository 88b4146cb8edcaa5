"""The processes of a kernel, which take each case together."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from distcheck.adapters.errors import CannotRun, ProcessLost
from distcheck.adapters.subjects.ranks import RANK_VARIABLES
from distcheck.conformance.kernels import worker
from distcheck.conformance.kernels.messages import KernelLoaded, LoadKernel, Tried, TryTask
from distcheck.conformance.kernels.subjects import KernelSubject
from distcheck.conformance.kernels.tasks import Task
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.channel import Deadline
from distcheck.conformance.processes.children import STARTUP_SECONDS, Child, Children
from distcheck.conformance.processes.messages import Done, FindPorts, Ports, Rank
from distcheck.conformance.processes.supervisor import Supervisor
from distcheck.conformance.processes.supervisors import Supervisors
from distcheck.conformance.runner.worker import preload_tensorflow

_PRELOADS = {"tensorflow": preload_tensorflow, "torch": worker.preload_torch}
_GRACE_SECONDS = 2.0
"""Once a rank has raised, the others may wait for it in vain."""


@dataclass
class KernelAttempt:
    """One execution of a case, on all ranks of a kernel."""

    answers: dict[int, Tried] = field(default_factory=dict)
    """By rank, in the order in which they came."""
    lost: ProcessLost | None = None
    log: str = ""
    seconds: float = 0.0

    @property
    def has_raised(self) -> bool:
        return any(answer.raised for answer in self.answers.values())


class KernelGroup:
    """One process for each rank, or one for all."""

    def __init__(self, supervisors: Supervisors, subject: KernelSubject, count: int) -> None:
        preload = None if subject.launcher else _PRELOADS.get(subject.name, worker.preload)
        supervisor = supervisors.get(preload, isolate=subject.is_per_rank)
        self.count, self._children = count, Children(supervisor, worker.serve)
        self._is_launched, self._is_idle = bool(subject.launcher), False
        try:
            self._ranks = self._start(subject, supervisor)
            ports = supervisor.ask(FindPorts(count=count), Ports).numbers
            for number, child in enumerate(self._ranks):
                child.name = f"rank {number}"
                child.channel.send(LoadKernel(subject=subject, rank=number, ports=ports))
            loaded = self._children.receive_from_each(self._ranks, KernelLoaded, STARTUP_SECONDS)
            self.about = loaded[0]
            self._is_idle = True
        except ProcessLost as lost:
            details = f"{lost}\n{lost.stacks}\n{self._children.log()}"
            self.close()
            raise CannotRun(f"{subject.name} did not start: {details}") from lost
        except BaseException:
            self.close()
            raise

    def _start(self, subject: KernelSubject, supervisor: Supervisor) -> list[Child]:
        launcher = []
        if subject.launcher:
            launcher = mpi.launcher(self.count, supervisor.folder, subject.launcher)
        children = self._children.start(self.count, launcher)
        told = [
            said.index for said in self._children.receive_from_each(children, Rank, STARTUP_SECONDS)
        ]
        if not launcher:
            return children
        if sorted(told) != list(range(self.count)):
            raise CannotRun(
                f"the launcher of {subject.name} must give each process its rank, in one of "
                f"{', '.join(RANK_VARIABLES)}"
            )
        return [children[told.index(number)] for number in range(self.count)]

    def attempt(self, task: Task, timeout: float) -> KernelAttempt:
        attempt, deadline, self._is_idle = KernelAttempt(), Deadline(timeout), False
        log_start, start = self._children.log_size(), time.monotonic()
        for child in self._ranks:
            child.channel.send(TryTask(task=task))
        try:
            while waiting := [c for i, c in enumerate(self._ranks) if i not in attempt.answers]:
                child, answer = self._children.receive_from_any(waiting, Tried, deadline)
                attempt.answers[self._ranks.index(child)] = answer
                deadline = Deadline(_GRACE_SECONDS) if answer.raised else deadline
            self._is_idle = True
        except ProcessLost as lost:
            attempt.lost = lost
        attempt.seconds, attempt.log = time.monotonic() - start, self._children.log(log_start)
        return attempt

    def close(self) -> None:
        """Idle ranks end by themselves, since MPI leaves shared memory behind if it is killed."""
        try:
            if self._is_idle and self._is_launched:
                for child in self._ranks:
                    child.channel.send(Done())
                self._children.wait_for_exit()
        finally:
            self._children.close()
