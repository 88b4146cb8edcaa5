"""Translates statuses for test frameworks, which know only pass, fail, skip and xfail."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from distcheck.adapters.subjects.subject import Subject
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.runner.debugging import Debugger
from distcheck.conformance.runner.examination import OWN_ERROR, Examination
from distcheck.conformance.runner.pool import Pool
from distcheck.conformance.runner.strategy import StrategyExaminee
from distcheck.conformance.suite.cases import Case
from distcheck.reports.common.text import printable
from distcheck.reports.suite.model import BROKEN, FAILING, Result
from distcheck.reports.suite.terminal import explain


@dataclass(frozen=True)
class Ruling:
    action: Literal["pass", "fail", "skip", "xfail"]
    message: str
    results: list[Result]
    """The case's result, after that of a broken prerequisite that is reported with it."""


class Rulings:
    def __init__(
        self, pool: Pool, subject: Subject, configuration: Configuration, timeout: float | None
    ) -> None:
        self.examination = Examination(StrategyExaminee(pool, subject, configuration, timeout))
        self._debugger = Debugger(pool, self.examination, timeout) if pool.terminal else None
        self._reported: set[str] = set()

    def on(self, case: Case) -> Ruling:
        result = (self._debugger or self.examination).result(case)
        if result.status in FAILING or result.blocked_by == OWN_ERROR:
            self._reported.add(result.clause)
            return Ruling("fail", self._explain(result), [result])
        if result.status == "blocked" and result.blocked_by not in self._reported:
            # Its cause was not selected, or not yet run: a skip would leave the run green.
            self._reported.add(result.blocked_by)
            cause = next(
                other
                for other in self.examination.finished().values()
                if other.clause == result.blocked_by and other.status in BROKEN
            )
            both = f"{self._explain(result)}\n\n{self._explain(cause)}"
            return Ruling("fail", both, [cause, result])
        if result.status == "pass":
            return Ruling("pass", "", [result])
        message = printable(f"{result.status}: {result.reason}")
        return Ruling("xfail" if result.status == "known" else "skip", message, [result])

    def debug(self, ruling: Ruling) -> None:
        """Under `--pdb`, opens the debugger at the failure behind a ruling, if it has one."""
        if self._debugger and ruling.results[0].status in BROKEN:
            self._debugger.open_at(ruling.results[0])

    def _explain(self, result: Result) -> str:
        return explain(result, self.examination.as_run([result]).clauses[result.clause])
