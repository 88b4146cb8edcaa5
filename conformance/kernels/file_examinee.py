"""An MSCCL file under examination. It has one case, whose outcome is the causes of its faults."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from distcheck.adapters.subjects.subject import Description
from distcheck.conformance.config.expectations import Expectation
from distcheck.conformance.kernels import cases, published
from distcheck.conformance.kernels.examinee import VERSIONS
from distcheck.conformance.kernels.tasks import Task
from distcheck.conformance.runner.examination import Finding
from distcheck.conformance.runner.judge import make_result
from distcheck.conformance.runner.known import KnownFailures
from distcheck.conformance.suite.cases import Case
from distcheck.reports.kernels.terminal import schedule_file
from distcheck.reports.suite.model import Result, SubjectInfo


class FileExaminee:
    """Proves the file at once, in this process: it is data, and cannot hang or crash."""

    most_losses: int | None = None

    def __init__(self, path: str, allowed: str | None, expected: Sequence[Expectation]) -> None:
        self.name, self.environment, self._allowed = path, VERSIONS, allowed
        self.file = file = published.check(path, allowed)
        self.tasks = [Task("msccl", file.collective, file.ranks)]
        self.catalogue = cases.catalogue(self.tasks)
        self.info = SubjectInfo(kind="msccl", replicas=file.ranks)
        about = Description("msccl", file.ranks, "", [], [], VERSIONS)
        self._known = KnownFailures(expected, path, about, self.catalogue, shipped=())

    def lack(self, case: Case) -> str:
        return ""

    def attempt(self, case: Case, *, fresh: bool, has_hung: bool) -> Finding:
        text = schedule_file(self.file).plain
        if self.file.is_right:
            return Finding(make_result(case, self.name, "pass", note=text))
        causes = "; ".join(sorted(fault.cause for fault in self.file.faults if not fault.allowed))
        if self._allowed:  # The script of `repro` would allow nothing.
            repro = shlex.join(["distcheck", "kernels", self.name, "--allow", self._allowed])
        else:
            repro = shlex.join(["distcheck", "repro", self.name, case.id])
        return Finding(
            make_result(case, self.name, "fail", outcome=causes, reason=text, repro=repro)
        )

    def known(self, case: Case, result: Result) -> Result:
        return self._known.apply(case, result)
