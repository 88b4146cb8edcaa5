"""The examination of one subject: gives each case its status, once, after its prerequisites."""

from __future__ import annotations

import os
import shlex
import threading
from concurrent.futures import Future

from distcheck.adapters.subjects.capabilities import TENSORFLOW, Lack, with_dtype
from distcheck.adapters.subjects.subject import DEFAULT_REPLICAS, Subject, Twin
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.runner.group import Attempt
from distcheck.conformance.runner.judge import judge, make_result
from distcheck.conformance.runner.known import KnownFailures
from distcheck.conformance.runner.pool import Pool
from distcheck.conformance.suite.cases import Case
from distcheck.conformance.suite.catalogue import INDEPENDENCE
from distcheck.reports.suite.model import BROKEN, Difference, Result, Run, SubjectInfo

DEFAULT_TIMEOUT = 20.0
TIMEOUT_AFTER_A_HANG = 5.0
_ROUND_TRIPS = 1000
"""For each worker. The longest case has 130 all-reduces, which take about four each."""
OWN_ERROR = "distcheck's own error"


class Examination:
    """Gives the cases their statuses on one subject. It is safe to use from several threads."""

    def __init__(
        self,
        pool: Pool,
        subject: Subject,
        configuration: Configuration,
        timeout: float | None = None,
        blocking: bool = True,
        hasty: bool = False,
    ) -> None:
        """Without a `timeout`, that of a case is shortened once the subject has been seen to hang.

        `blocking` says whether a broken clause keeps those that rely on it from running. If
        `hasty`, what a case relies on is examined only once the case has failed.
        """
        self.subject, self.catalogue = subject, configuration.catalogue
        self._pool, self._given_timeout, self._blocking = pool, timeout, blocking
        self._hasty = hasty
        expected = configuration.expected_of(subject)
        self.description = pool.describe(subject)
        self.twin = Twin.of(subject, self.description)
        self._declared_lacks = configuration.declaration(subject.name).lacking()
        self.lacks = [*self._declared_lacks, *self.description.lacks]
        self._known = KnownFailures(expected, subject.name, self.description, self.catalogue)
        self._results: dict[Case, Future[Result]] = {}
        self._lock = threading.Lock()
        self._confirmed: set[str] = set()
        self._hangs = False
        self._leaks: list[Result] = []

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
        about, checks = self.description, {self.catalogue.checks[r.clause] for r in results}
        info = SubjectInfo(
            kind=about.kind,
            replicas=about.replicas,
            workers=self.subject.workers,
            devices=about.devices,
        )
        clauses = {check.clause: check.as_clause() for check in checks}
        subjects = {self.subject.name: info}
        return Run(
            environment=about.environment, subjects=subjects, clauses=clauses, results=results
        )

    def _decide(self, case: Case) -> Result:
        if lack := self._lack(case):
            return make_result(case, self.subject.name, "unsupported", reason=lack.reason)
        if not self._hasty and (blocked := self._blocked_by_an_earlier_case(case)):
            return blocked
        twin = None
        # An author's check may use all of TensorFlow, and whatever the strategy adds to it.
        has_twin = TENSORFLOW not in case.check.needs and not case.check.users_file
        if self.subject.real and has_twin:
            twin = self._pool.attempt(self.twin, case, max(self._timeout(), DEFAULT_TIMEOUT))
            if (own := judge(case, self.subject.name, twin)).status != "pass":
                reason = f"{self.twin.name} does not pass this case, so it judges no subject."
                blocked_by = {"status": "blocked", "blocked_by": OWN_ERROR, "reason": reason}
                return own.model_copy(update=blocked_by)
        result, attempt = self._try(case, twin)
        if result.status in BROKEN and (
            blocked := self._blocked_by_an_earlier_case(case)
            or self._blocked_by_a_missing_member(case, attempt)
        ):
            return blocked
        if case.check.clause == INDEPENDENCE and result.status == "pass" and self._leaks:
            result = self._known.apply(case, self._report_leaks(case))
        return result

    def _lack(self, case: Case) -> Lack | None:
        """What an author declares to be lacking also rules out the clauses that rely on it."""
        inherited = self.catalogue.needs[case.check.clause]
        own = {*case.check.needs, with_dtype(case.check.area, case.parameters.get("dtype"))}
        for lacks, needs in [(self._declared_lacks, inherited), (self.lacks, own)]:
            for lack in lacks:
                if lack.capability in {*needs, case.mode} and case.mode in lack.modes:
                    return lack
        return None

    def _blocked_by_a_missing_member(self, case: Case, attempt: Attempt) -> Result | None:
        """Blocks a case that failed on a member whose absence an `interface` clause reports."""
        wanted = attempt.cause.missing_attribute if attempt.cause else None
        if not self._blocking or not wanted:
            return None
        for check in self.catalogue.checks.values():  # They come first, and wait for no later one.
            if check is case.check or check.area != "interface":
                break
            cause = self.result(check.cases[0])
            missing = cause.differences[0].got if cause.differences else []
            if cause.status in BROKEN and wanted in missing:
                reason = f"It needs `{wanted}`, which the strategy lacks."
                return make_result(
                    case, self.subject.name, "blocked", blocked_by=check.clause, reason=reason
                )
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
                reason = f"It relies on {clause}, which is broken."
                return make_result(
                    case, self.subject.name, "blocked", blocked_by=clause, reason=reason
                )
        for other in case.forerunners:
            if self.result(other).status == "timeout":
                reason = f"{other.id} hangs in mode {other.mode}."
                return make_result(
                    case, self.subject.name, "blocked", blocked_by=case.check.clause, reason=reason
                )
        return None

    def _try(self, case: Case, twin: Attempt | None) -> tuple[Result, Attempt]:
        """Runs a case. The first failure of a clause counts only if a fresh group repeats it."""

        def once(*, fresh: bool) -> tuple[Result, Attempt]:
            attempt = self._pool.attempt(self.subject, case, self._timeout(), fresh=fresh)
            found = judge(case, self.subject.name, attempt, twin)
            found.repro = self._repro(case) if found.status in BROKEN else ""
            return self._known.apply(case, found), attempt

        result, attempt = once(fresh=False)
        trusted = case.check.clause in self._confirmed or (
            self._hangs and result.status == "timeout"
        )
        # Even a fresh group can be killed, stall or lose a peer, through no fault of the subject.
        if result.status == "timeout":
            maybe_lost = not trusted
        else:
            in_a_cluster = bool(self.subject.tasks())
            maybe_lost = result.status == "crash" or (in_a_cluster and not result.differences)
        if result.status in BROKEN and (maybe_lost or not (attempt.fresh or trusted)):
            first, (result, attempt) = result, once(fresh=True)
            if result.status not in BROKEN:
                # A slow machine, a killed process or a lost connection says nothing of the state.
                if first.status == "fail" and (first.differences or not self.subject.tasks()):
                    self._leaks.append(first)
                note = f"At first it gave `{first.outcome}`, but not again in a fresh process."
                result = result.model_copy(update={"note": note})
        if result.status in BROKEN:
            self._confirmed.add(case.check.clause)
            self._hangs |= result.status == "timeout"
        return result, attempt

    def _timeout(self) -> float:
        network = _ROUND_TRIPS * self.subject.workers * self.description.round_trip
        usual = TIMEOUT_AFTER_A_HANG if self._hangs else DEFAULT_TIMEOUT
        return self._given_timeout or usual + network

    def _report_leaks(self, case: Case) -> Result:
        first = self._leaks[0]
        names = [f"{leak.check} ({leak.mode})" for leak in self._leaks]
        label = "cases that fail after others, but pass in a fresh process"
        return make_result(
            case,
            self.subject.name,
            "fail",
            outcome="depends on earlier work",
            differences=[Difference(label=label, expected=[], got=names), *first.differences],
            raised=first.raised,
        )

    def _repro(self, case: Case) -> str:
        subject = self.subject
        if subject.keras_fixes:
            return ""  # A standalone script would run without them.
        words = ["distcheck", "repro", subject.name, case.id, "--mode", case.mode]
        if file := case.check.users_file:
            words += ["--checks", os.path.relpath(file)]
        if not subject.factory and subject.replicas != DEFAULT_REPLICAS:
            words += ["--replicas", str(subject.replicas)]
        if subject.gpu:
            words.append("--gpu")
        return shlex.join(words) if subject.real else ""
