"""A kernel under examination: a schedule, a function, a built-in algorithm or a library."""

from __future__ import annotations

import functools
import platform
from collections import Counter
from collections.abc import Sequence

import numpy as np

from distcheck.adapters.errors import CannotRun, is_of_a_kill
from distcheck.adapters.subjects.subject import Description
from distcheck.conformance.config import libraries
from distcheck.conformance.config.expectations import Expectation
from distcheck.conformance.kernels import cases, plan, repro
from distcheck.conformance.kernels.cases import KernelCase
from distcheck.conformance.kernels.group import KernelAttempt, KernelGroup
from distcheck.conformance.kernels.subjects import KernelSubject
from distcheck.conformance.kernels.verdicts import verdict
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.supervisors import Supervisors
from distcheck.conformance.runner.examination import Finding
from distcheck.conformance.runner.known import KnownFailures
from distcheck.conformance.suite.cases import Case
from distcheck.reports.suite.model import BROKEN, Result, SubjectInfo

VERSIONS = {"python": platform.python_version(), "numpy": np.__version__}
_MOST_BLIND_RESTARTS = 5


class KernelExaminee:
    """Loads a kernel in its processes. It takes one case at a time."""

    most_losses: int | None = 2

    def __init__(
        self,
        supervisors: Supervisors,
        subject: KernelSubject,
        limits: plan.Limits,
        expected: Sequence[Expectation],
        timeout: float,
    ) -> None:
        self.subject, self.name = subject, subject.name
        self._supervisors, self._timeout = supervisors, timeout
        self._group: KernelGroup | None = None
        self._passed: dict[int, KernelCase] = {}
        """For a rank count, a quick case that has passed."""
        self._blind_restarts: Counter[int] = Counter()
        self.about = about = self._group_for(min(limits.counts or plan.PROCESSES)).about
        self.tasks = list(plan.tasks_of(subject, about, limits))
        self.catalogue = cases.catalogue(self.tasks)
        self.environment = dict(VERSIONS)
        if self.name == "tensorflow":
            self.environment["tensorflow"] = about.version
        most = max((task.ranks for task in self.tasks), default=0)
        library = f"{about.library} {about.version}".strip()
        self.info = SubjectInfo(kind="kernel", replicas=most, library=library)
        self._lacks = {
            case: lack.reason
            for lack in libraries.lacks_of(about.library)
            for case in lack.all_covered(self.catalogue)
        }
        self._expected = [*expected, *libraries.faults_of(about.library)]
        self._known_on = functools.cache(self._known_failures)

    def lack(self, case: Case) -> str:
        assert isinstance(case, KernelCase)
        takes = self.about.takes.get(case.task.collective)
        if case.task.sample and takes is None:
            return f"It has no {case.task.collective}."
        if case.task.clause == "out" and "out" not in (takes or ()):
            return "It has no parameter `out`."
        return self._lacks.get(case, "")

    def attempt(self, case: Case, *, fresh: bool, has_hung: bool) -> Finding:
        """A wrong answer counts at once, even if it comes from a race or from an earlier call."""
        assert isinstance(case, KernelCase)
        if fresh:
            self.close()
        attempt = self._attempt(case)
        result = verdict(case, self.name, attempt)
        if result.status == "pass" and case.task.slowness < 1.01:
            self._passed[case.task.ranks] = case
        if result.status in BROKEN:
            result.repro = repro.command(self.subject, case, result.outcome)
        if attempt.has_raised and not attempt.lost and not self._may_keep_processes(case):
            self.close()
        was_killed = bool(attempt.lost and attempt.lost.was_killed)
        return Finding(result, may_be_chance=result.status == "crash", was_killed=was_killed)

    def known(self, case: Case, result: Result) -> Result:
        return self._known_on(case.parameters["ranks"]).apply(case, result)

    def _known_failures(self, ranks: int) -> KnownFailures:
        about = Description("kernel", ranks, "", [], [], self.environment)
        return KnownFailures(self._expected, self.name, about, self.catalogue, shipped=())

    def _attempt(self, case: KernelCase) -> KernelAttempt:
        task, launcher = case.task, self.subject.launcher
        attempt = self._group_for(task.ranks).attempt(task, self._timeout * task.slowness)
        if lost := attempt.lost:
            self.close()
            is_unexplained = not (lost.hung or lost.stacks or task.ranks in self._passed)
            if launcher and is_unexplained and not mpi.lacking():
                self._require_a_matching_mpi(task.ranks)
        return attempt

    def _require_a_matching_mpi(self, ranks: int) -> None:
        """Under another library's launcher, MPI can exit as it starts, which may be in a case."""
        plain = KernelSubject.named("mpi", launcher=self.subject.launcher)
        KernelGroup(self._supervisors, plain, ranks).close()

    def _may_keep_processes(self, case: KernelCase) -> bool:
        """An exception can leave ranks unfit for more, but to start new ones can take seconds.

        So they stay if they pass an earlier case again. While none has passed, they are replaced
        only a few times.
        """
        if not self.subject.is_per_rank:
            return True
        if passed := self._passed.get(case.task.ranks):
            return verdict(passed, self.name, self._attempt(passed)).status == "pass"
        self._blind_restarts[case.task.ranks] += 1
        return self._blind_restarts[case.task.ranks] > _MOST_BLIND_RESTARTS

    def _group_for(self, ranks: int) -> KernelGroup:
        count = ranks if self.subject.is_per_rank else 1
        if self._group and self._group.count != count:
            self.close()
        if not self._group:
            try:
                self._group = KernelGroup(self._supervisors, self.subject, count)
            except CannotRun as error:
                if not is_of_a_kill(error):
                    raise
                self._group = KernelGroup(self._supervisors, self.subject, count)
        return self._group

    def close(self) -> None:
        """Ends its processes. The next case would start others."""
        group, self._group = self._group, None
        if group:
            group.close()
