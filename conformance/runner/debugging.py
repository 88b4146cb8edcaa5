"""`--pdb`: runs cases one at a time, and repeats one that fails under the debugger."""

from __future__ import annotations

from collections.abc import Sequence

from distcheck.conformance.runner.examination import Examination
from distcheck.conformance.runner.pool import Pool
from distcheck.conformance.runner.strategy import DEFAULT_TIMEOUT, StrategyExaminee
from distcheck.conformance.suite.cases import Case
from distcheck.conformance.suite.catalogue import INDEPENDENCE
from distcheck.reports.suite.model import BROKEN, FAILING, Result
from distcheck.reports.suite.terminal import explain


class Debugger:
    """Debugs one subject. A failure is judged first, so that a known one opens no debugger."""

    def __init__(
        self, pool: Pool, examination: Examination[StrategyExaminee], timeout: float | None
    ) -> None:
        assert pool.terminal
        self._terminal, self._pool, self._examination = pool.terminal, pool, examination
        self._subject = examination.examinee.subject
        self._timeout = timeout or DEFAULT_TIMEOUT

    def result(self, case: Case) -> Result:
        """Runs a case, and stops at its breakpoints."""
        self._terminal.await_case(self._subject, case)
        return self._examination.result(case)

    def open_at(self, failure: Result) -> None:
        """Explains a failure, and repeats its case in a fresh process, up to where it fails."""
        examination, say = self._examination, self._terminal.say
        (case,) = [case for case, result in examination.finished().items() if result is failure]
        say(f"\n{explain(failure, case.check.as_clause())}")
        if failure.status != "fail":
            say("A crash or a hang leaves no process to debug. Put `breakpoint()` before its line.")
        elif not self._pool.debug(self._subject, case, self._timeout, failure.differences):
            say("No debugger has opened: in a fresh process, no line of the check failed.")

    def examine(self, cases: Sequence[Case], exit_first: bool) -> bool:
        """Like `schedule.examine`, in this thread. Opens at the first failure of each clause."""
        shown: set[str] = set()
        self._terminal.say(f"{self._subject.name}: {len(cases)} cases")
        for case in sorted(cases, key=lambda case: case.check.clause == INDEPENDENCE):
            result = self.result(case)
            if result.status not in FAILING and result.status != "blocked":
                continue
            for other in self._examination.finished().values():  # A prerequisite may be at fault.
                if other.status in BROKEN and other.clause not in shown:
                    shown.add(other.clause)
                    self.open_at(other)
            if exit_first:
                return False
        return True
