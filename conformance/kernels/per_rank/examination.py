"""The examination of one kernel: gives each case its status."""

from __future__ import annotations

import functools
import itertools
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from distcheck.adapters.errors import CannotRun, ProcessLost, is_of_a_kill
from distcheck.adapters.subjects.subject import Description
from distcheck.conformance.config import libraries
from distcheck.conformance.config.expectations import Expectation
from distcheck.conformance.kernels import arrays, signatures
from distcheck.conformance.kernels.cases import require_only_kills
from distcheck.conformance.kernels.judge import REDUCTIONS
from distcheck.conformance.kernels.per_rank import cases, rank, repro
from distcheck.conformance.kernels.per_rank.cases import RankCase
from distcheck.conformance.kernels.per_rank.group import KernelGroup
from distcheck.conformance.kernels.per_rank.subjects import KernelSubject
from distcheck.conformance.kernels.per_rank.verdicts import verdict
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.supervisor import Supervisor
from distcheck.conformance.runner import worker
from distcheck.conformance.runner.judge import make_result
from distcheck.conformance.runner.known import KnownFailures
from distcheck.conformance.suite.cases import Case
from distcheck.conformance.suite.selection import select
from distcheck.reports.suite.model import BROKEN, Result, Run, SubjectInfo

_LOST = ("crash", "timeout")
_MOST_LOSSES = 2
"""After this many hangs and crashes that were not expected, nothing more is run."""
_MOST_BLIND_RESTARTS = 5
_PRELOADS = {"tensorflow": worker.preload_tensorflow, "torch": rank.preload_torch}


@dataclass(frozen=True)
class KernelRequest:
    """What the user has asked to be tried. An empty list puts no limit."""

    counts: Sequence[int] = ()
    dtypes: Sequence[str] = ()
    ops: Sequence[str] = ()
    expression: str = ""
    timeout: float = 20.0
    expected: Sequence[Expectation] = ()


class KernelExamination:
    """Runs the cases on one kernel, and gives each its status."""

    def __init__(
        self, subject: KernelSubject, collectives: list[str], request: KernelRequest
    ) -> None:
        self.subject, self._collectives, self._request = subject, collectives, request
        self._results: dict[Case, Result] = {}
        self._losses: list[RankCase] = []
        self._last_loss: ProcessLost | None = None
        self._isolated_losses: list[tuple[str, ProcessLost]] = []
        self._group: KernelGroup | None = None
        self._passed: RankCase | None = None
        """One that the present rank count has passed."""
        self._blind_restarts = 0
        preload = None if subject.launcher else _PRELOADS.get(subject.name)
        self._supervisor = Supervisor(preload, isolate=True)
        try:
            self._supervisor.warn_if_exposed()
            self._joined = self._group_of(min(request.counts or cases.RANKS)).joined
            self.catalogue = cases.catalogue(
                collectives, request.counts, request.dtypes, self._ops()
            )
            chosen = select(self.catalogue, request.expression)
        except BaseException:
            self.close()
            raise
        self.cases = [case for case in chosen if isinstance(case, RankCase)]
        self._lacks = {
            case: lack.reason
            for lack in libraries.lacks_of(self._joined.library)
            for case in lack.all_covered(self.catalogue)
        }

    def _ops(self) -> Sequence[str]:
        reducing = [takes for name, takes in self._joined.takes.items() if name in REDUCTIONS]
        takes_op = all("op" in takes for takes in reducing)
        return signatures.ops_to_try(self.subject.name, self._request.ops, takes_op=takes_op)

    def results(self) -> Iterator[Result]:
        """Takes one rank count after the other."""
        by_count = sorted(self.cases, key=lambda case: case.sample.ranks)
        expected = [*self._request.expected, *libraries.faults_of(self._joined.library)]
        for count, same in itertools.groupby(by_count, lambda case: case.sample.ranks):
            about = Description("kernel", count, "", [], [], self._environment())
            known = KnownFailures(expected, self.subject.name, about, self.catalogue, shipped=())
            self._passed, self._blind_restarts = None, 0
            for case in same:
                result = self._not_run(case) or self._try_until_sure(case, known)
                if result.status in _LOST:
                    self._losses.append(case)
                self._results[case] = result
                yield result
        if not any(result.status in BROKEN for result in self._results.values()):
            require_only_kills(self._isolated_losses)

    def _try_until_sure(self, case: RankCase, known: KnownFailures) -> Result:
        """A crash or hang that nobody expects counts only if new ranks have it too."""
        result = known.apply(case, self._try(case))
        if result.status in _LOST and (lost := self._last_loss):
            result = known.apply(case, self._try(case))
            if result.status not in _LOST:
                self._isolated_losses.append((f"in {case.id}", lost))
                result.note = f"A first try ended otherwise: {lost}. That did not come back."
        return result

    def _not_run(self, case: RankCase) -> Result | None:
        name, takes = self.subject.name, self._joined.takes.get(case.collective)
        if takes is None:
            return make_result(case, name, "unsupported", reason=f"It has no {case.collective}.")
        if case.area == "out" and "out" not in takes:
            return make_result(case, name, "unsupported", reason="It has no parameter `out`.")
        if reason := self._lacks.get(case):
            return make_result(
                case, name, "unsupported", reason=reason, repro=repro.command(self.subject, case)
            )
        for lost in self._losses:
            is_alike = (lost.check, lost.collective) == (case.check, case.collective)
            if is_alike or len(self._losses) >= _MOST_LOSSES:
                reason = f"It was not run, as {lost.id} has hung or crashed."
                return make_result(
                    case, name, "blocked", blocked_by=lost.check.clause, reason=reason
                )
        return None

    def _try(self, case: RankCase) -> Result:
        result, leaves_doubt = self._attempt(case)
        if result.status == "pass" and arrays.slowness(case.sample) < 1.01:
            self._passed = case
        if leaves_doubt and not self._still_works():
            self._end_group()
        if result.status in BROKEN:
            result.repro = repro.command(self.subject, case, result.outcome)
        return result

    def _attempt(self, case: RankCase) -> tuple[Result, bool]:
        """Also says whether an exception may have left the ranks unfit for further cases."""
        timeout = self._request.timeout * arrays.slowness(case.sample)
        attempt = self._group_of(case.sample.ranks).attempt(case, timeout)
        if attempt.lost:
            self._last_loss = attempt.lost
            self._end_group()
            if not (attempt.lost.hung or attempt.lost.stacks or self._passed):
                self._require_a_fitting_launcher(case.sample.ranks)
        return verdict(case, self.subject.name, attempt), attempt.has_raised and not attempt.lost

    def _require_a_fitting_launcher(self, count: int) -> None:
        """Under another library's launcher MPI can exit as it starts, which may be in a case."""
        if self.subject.launcher and not mpi.lacking():
            KernelGroup(
                self._supervisor, KernelSubject.named("mpi", self.subject.launcher), [], count
            ).close()

    def _still_works(self) -> bool:
        """A start can take seconds, so it is spared if the ranks pass an earlier case again."""
        if self._passed:
            return self._attempt(self._passed)[0].status == "pass"
        self._blind_restarts += 1
        return self._blind_restarts > _MOST_BLIND_RESTARTS

    def _group_of(self, count: int) -> KernelGroup:
        if not self._group or self._group.count != count:
            self._end_group()
            start = functools.partial(
                KernelGroup, self._supervisor, self.subject, self._collectives, count
            )
            try:
                self._group = start()
            except CannotRun as error:
                if not is_of_a_kill(error):
                    raise
                self._group = start()
        return self._group

    def _end_group(self) -> None:
        if self._group:
            self._group.close()
        self._group = None

    def _environment(self) -> dict[str, str]:
        own = {"tensorflow": self._joined.version} if self.subject.name == "tensorflow" else {}
        return {"python": platform.python_version(), "numpy": np.__version__} | own

    def so_far(self) -> Run:
        results = [self._results[case] for case in self.cases if case in self._results]
        checks = {self.catalogue.checks[result.clause] for result in results}
        library = f"{self._joined.library} {self._joined.version}".strip()
        most = max(case.sample.ranks for case in self.cases)
        is_in_doubt = any(not lost.was_killed for _, lost in self._isolated_losses)
        return Run(
            environment=self._environment(),
            complete=len(results) == len(self.cases) and not is_in_doubt,
            subjects={
                self.subject.name: SubjectInfo(kind="kernel", replicas=most, library=library)
            },
            clauses={check.clause: check.as_clause() for check in checks},
            results=results,
        )

    def close(self) -> None:
        self._end_group()
        self._supervisor.close()
