"""A strategy under examination. It executes each case after its twin has."""

from __future__ import annotations

import os
import shlex

from distcheck.adapters.subjects.capabilities import TENSORFLOW, with_dtype
from distcheck.adapters.subjects.subject import DEFAULT_REPLICAS, Subject, Twin
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.runner.examination import OWN_ERROR, Finding
from distcheck.conformance.runner.judge import judge
from distcheck.conformance.runner.known import KnownFailures
from distcheck.conformance.runner.pool import Pool
from distcheck.conformance.suite.cases import Case
from distcheck.reports.suite.model import BROKEN, Result, SubjectInfo

DEFAULT_TIMEOUT = 20.0
TIMEOUT_AFTER_A_HANG = 5.0
_ROUND_TRIPS = 1000
"""For each worker. The longest case has 130 all-reduces, which take about four each."""


class StrategyExaminee:
    """Brings a strategy up. It is safe to use from several threads."""

    most_losses: int | None = None

    def __init__(
        self,
        pool: Pool,
        subject: Subject,
        configuration: Configuration,
        timeout: float | None = None,
    ) -> None:
        """Without a `timeout`, that of a case is shortened once the subject has hung."""
        self.subject, self.name, self.catalogue = subject, subject.name, configuration.catalogue
        self._pool, self._given_timeout = pool, timeout
        expected = configuration.expected_of(subject)
        self.description = about = pool.describe(subject)
        self.environment = about.environment
        self.info = SubjectInfo(
            kind=about.kind, replicas=about.replicas, workers=subject.workers, devices=about.devices
        )
        self.twin = Twin.of(subject, about)
        self._declared_lacks = configuration.declaration(subject.name).lacking()
        self.lacks = [*self._declared_lacks, *about.lacks]
        self._known = KnownFailures(expected, subject.name, about, self.catalogue)

    def lack(self, case: Case) -> str:
        """What an author declares to be lacking also rules out the clauses that rely on it."""
        inherited = self.catalogue.needs[case.check.clause]
        own = {*case.check.needs, with_dtype(case.check.area, case.parameters.get("dtype"))}
        for lacks, needs in [(self._declared_lacks, inherited), (self.lacks, own)]:
            for lack in lacks:
                if lack.capability in {*needs, case.mode} and case.mode in lack.modes:
                    return lack.reason
        return ""

    def attempt(self, case: Case, *, fresh: bool, has_hung: bool) -> Finding:
        timeout, twin = self._timeout(has_hung=has_hung), None
        # An author's check may use all of TensorFlow, and whatever the strategy adds to it.
        has_twin = TENSORFLOW not in case.check.needs and not case.check.users_file
        if self.subject.real and has_twin:
            twin = self._pool.attempt(self.twin, case, max(timeout, DEFAULT_TIMEOUT))
            if (own := judge(case, self.name, twin)).status != "pass":
                reason = f"{self.twin.name} does not pass this case, so it judges no subject."
                blocked = {"status": "blocked", "blocked_by": OWN_ERROR, "reason": reason}
                return Finding(own.model_copy(update=blocked))
        attempt = self._pool.attempt(self.subject, case, timeout, fresh=fresh)
        result = judge(case, self.name, attempt, twin)
        if result.status in BROKEN:
            result.repro = self._repro(case)
        # In a cluster, an exception may come from a peer that was lost.
        in_a_cluster = bool(self.subject.tasks())
        return Finding(
            result,
            may_be_chance=result.status == "crash" or (in_a_cluster and not result.differences),
            may_be_inherited=not attempt.fresh,
            was_killed=bool(attempt.lost and attempt.lost.was_killed),
            missing_attribute=attempt.cause.missing_attribute if attempt.cause else None,
        )

    def known(self, case: Case, result: Result) -> Result:
        return self._known.apply(case, result)

    def _timeout(self, *, has_hung: bool) -> float:
        network = _ROUND_TRIPS * self.subject.workers * self.description.round_trip
        usual = TIMEOUT_AFTER_A_HANG if has_hung else DEFAULT_TIMEOUT
        return self._given_timeout or usual + network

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
