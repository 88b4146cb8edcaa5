"""The examination of one subject: gives each case its status, once, after its prerequisites."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from distcheck.conformance.runner.judge import make_result
from distcheck.conformance.suite.cases import Case
from distcheck.conformance.suite.catalogue import INDEPENDENCE, Catalogue
from distcheck.reports.suite.model import BROKEN, Difference, Result, Run, SubjectInfo

OWN_ERROR = "distcheck's own error"


@dataclass(frozen=True)
class Finding:
    """What one attempt at a case has shown, with what could make a failure of it untrue."""

    result: Result
    may_be_chance: bool = False
    """Whether a killed process or a lost connection would explain a failure."""
    may_be_inherited: bool = False
    """Whether the cases that ran earlier in the same processes would."""
    was_killed: bool = False
    """Whether something outside distcheck has ended a process."""
    missing_attribute: str | None = None


class Examinee(Protocol):
    """A subject that is up and takes cases: a strategy, a kernel or an MSCCL file."""

    name: str
    catalogue: Catalogue
    info: SubjectInfo
    environment: dict[str, str]
    most_losses: int | None
    """If set, a hang or a crash blocks the rest of its clause, and this many block all cases."""

    def lack(self, case: Case) -> str:
        """Returns why the subject does not support the case, or nothing if it does."""

    def attempt(self, case: Case, *, fresh: bool, has_hung: bool) -> Finding:
        """Executes the case, if `fresh` in new processes. `has_hung` says if an earlier one has."""

    def known(self, case: Case, result: Result) -> Result:
        """Returns the result, as `known` or `unexpected-pass` where an expectation says so."""


E = TypeVar("E", bound=Examinee)


class Examination(Generic[E]):
    """Gives the cases their statuses on one subject. It is safe to use from several threads."""

    def __init__(self, examinee: E, blocking: bool = True, hasty: bool = False) -> None:
        """`blocking` says whether a broken clause keeps those that rely on it from running.

        If `hasty`, what a case relies on is examined only once the case has failed.
        """
        self.examinee, self.catalogue = examinee, examinee.catalogue
        self._blocking, self._hasty = blocking, hasty
        self._results: dict[Case, Future[Result]] = {}
        self._lock = threading.Lock()
        self._confirmed: set[str] = set()
        self._losses: list[Result] = []
        self._leaks: list[Result] = []
        self.unrepeated: list[Result] = []
        """The hangs and crashes that did not come back, and were no kill from outside."""

    def result(self, case: Case) -> Result:
        with self._lock:
            ours = case not in self._results
            future = self._results.setdefault(case, Future())
        if ours:
            try:
                future.set_result(self._decide(case))
            except BaseException as error:
                future.set_exception(error)
        return future.result()

    def finished(self) -> dict[Case, Result]:
        """The results so far, those of prerequisites included."""
        with self._lock:
            results = dict(self._results)
        return {case: f.result() for case, f in results.items() if f.done() and not f.exception()}

    def as_run(self, results: list[Result]) -> Run:
        checks = {self.catalogue.checks[result.clause] for result in results}
        return Run(
            environment=self.examinee.environment,
            subjects={self.examinee.name: self.examinee.info},
            clauses={check.clause: check.as_clause() for check in checks},
            results=results,
        )

    def _decide(self, case: Case) -> Result:
        if reason := self.examinee.lack(case):
            return make_result(case, self.examinee.name, "unsupported", reason=reason)
        if blocked := self._blocked_by_a_loss(case):
            return blocked
        if not self._hasty and (blocked := self._blocked_by_an_earlier_case(case)):
            return blocked
        found = self._try(case)
        if found.result.status in BROKEN and (
            blocked := self._blocked_by_an_earlier_case(case)
            or self._blocked_by_a_missing_member(case, found.missing_attribute)
        ):
            return blocked
        if case.check.clause == INDEPENDENCE and found.result.status == "pass" and self._leaks:
            return self.examinee.known(case, self._report_leaks(case))
        return found.result

    def _blocked(self, case: Case, by: str, reason: str) -> Result:
        return make_result(case, self.examinee.name, "blocked", blocked_by=by, reason=reason)

    def _blocked_by_a_loss(self, case: Case) -> Result | None:
        most = self.examinee.most_losses
        if most is None:
            return None
        for lost in self._losses:
            if lost.clause == case.check.clause or len(self._losses) >= most:
                reason = f"It was not run, as {lost.check} has hung or crashed."
                return self._blocked(case, lost.clause, reason)
        return None

    def _blocked_by_a_missing_member(self, case: Case, wanted: str | None) -> Result | None:
        """Blocks a case that failed on a member whose absence an `interface` clause reports."""
        if not self._blocking or not wanted:
            return None
        for check in self.catalogue.checks.values():  # They come first, and wait for no later one.
            if check is case.check or check.area != "interface":
                break
            cause = self.result(check.cases[0])
            missing = cause.differences[0].got if cause.differences else []
            if cause.status in BROKEN and wanted in missing:
                reason = f"It needs `{wanted}`, which the strategy lacks."
                return self._blocked(case, check.clause, reason)
        return None

    def _blocked_by_an_earlier_case(self, case: Case) -> Result | None:
        if not self._blocking:
            return None
        # In haste a prerequisite can pass although what it relies on was never examined.
        unexamined = self.catalogue.foundations(case) if self._hasty else []
        for other in [*unexamined, *self.catalogue.prerequisites(case)]:
            cause = self.result(other)
            if cause.status in BROKEN or cause.blocked_by not in ("", OWN_ERROR):
                clause = cause.blocked_by or cause.clause
                return self._blocked(case, clause, f"It relies on {clause}, which is broken.")
        for other in case.forerunners:
            if self.result(other).status == "timeout":
                reason = f"{other.id} hangs in mode {other.mode}."
                return self._blocked(case, case.check.clause, reason)
        return None

    def _try(self, case: Case) -> Finding:
        """Runs a case. A failure that is in doubt counts only if fresh processes repeat it."""
        found = self._attempt(case, fresh=False)
        if found.result.status in BROKEN and self._is_in_doubt(found):
            first, found = found, self._attempt(case, fresh=True)
            if found.result.status not in BROKEN:
                if first.result.status == "fail" and not first.may_be_chance:
                    self._leaks.append(first.result)
                elif not first.was_killed:
                    self.unrepeated.append(first.result)
                found.result.note = (
                    f"At first it gave `{first.result.outcome}`, but not again in a fresh process."
                )
        if found.result.status in BROKEN:
            self._confirmed.add(case.check.clause)
        if found.result.status in ("crash", "timeout"):
            self._losses.append(found.result)
        return found

    def _attempt(self, case: Case, *, fresh: bool) -> Finding:
        found = self.examinee.attempt(case, fresh=fresh, has_hung=self._has_hung())
        return replace(found, result=self.examinee.known(case, found.result))

    def _has_hung(self) -> bool:
        return any(lost.status == "timeout" for lost in self._losses)

    def _is_in_doubt(self, failure: Finding) -> bool:
        """Once a failure of a clause has been repeated, its others are taken for true."""
        is_confirmed = failure.result.clause in self._confirmed
        if failure.result.status == "timeout":  # A slow machine would explain it.
            return not (is_confirmed or self._has_hung())
        return failure.may_be_chance or (failure.may_be_inherited and not is_confirmed)

    def _report_leaks(self, case: Case) -> Result:
        first = self._leaks[0]
        names = [f"{leak.check} ({leak.mode})" for leak in self._leaks]
        label = "cases that fail after others, but pass in a fresh process"
        return make_result(
            case,
            self.examinee.name,
            "fail",
            outcome="depends on earlier work",
            differences=[Difference(label=label, expected=[], got=names), *first.differences],
            raised=first.raised,
        )
