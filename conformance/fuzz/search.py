"""Searches for a program on which a subject and its twin differ, and shrinks it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Flaky

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.capabilities import EAGER, FUNCTION
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.fuzz.drawn_values import with_drawn_values
from distcheck.conformance.fuzz.programs import GeneratedCheck, programs
from distcheck.conformance.runner.judge import judge
from distcheck.conformance.runner.pool import Pool
from distcheck.conformance.runner.strategy import DEFAULT_TIMEOUT, StrategyExaminee
from distcheck.conformance.suite.cases import Case, Check
from distcheck.conformance.suite.sources import Source
from distcheck.reports.suite.model import Result

_MODES = {EAGER, FUNCTION}
_MAX_HANGS = 2  # Each costs a whole deadline, so shrinking gives up soon.


@dataclass(frozen=True)
class Counterexample:
    case: Case
    result: Result
    twin: list[Any]
    """The values that the twin gave."""


class _Differs(Exception):
    pass


class _Stop(BaseException):
    """Ends the search without Hypothesis taking it for a failure to shrink."""


@dataclass
class Search:
    pool: Pool
    examinee: StrategyExaminee
    on_program: Callable[[int], None]
    tried: int = 0
    unrepeated: int = 0
    """How many programs hung or crashed once, and then passed in a fresh process."""
    found: list[Counterexample] = field(default_factory=list)
    """Each is smaller than the one before."""
    _error: CannotRun | None = None

    def run(self, seed: int, examples: int) -> None:
        self._folder = self.pool.supervisor(self.examinee.subject).folder
        set_hypothesis_home_dir(self._folder / "hypothesis")
        lacks = {lack.capability for lack in self.examinee.lacks if _MODES & {*lack.modes}}

        chains = programs(self.examinee.description.replicas, lacks)

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=examples,
            deadline=None,
            database=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(chains | with_drawn_values(lacks))
        def agree(program: GeneratedCheck) -> None:
            self._try(program)

        with contextlib.suppress(_Differs, Flaky, _Stop):
            agree()
        if self._error:
            raise self._error

    def _try(self, program: GeneratedCheck) -> None:
        self.tried += 1
        self.on_program(self.tried)
        path = self._folder / f"program_{self.tried}.py"
        path.write_text(program.source)
        text = "The subject and its twin give the same values."
        check = Check("fuzz", text, Source(("the reference",)), Address(str(path), "program"))
        case = Case(check, {}, program.mode)
        try:
            # After the first difference, each candidate must show it without help from the last.
            example = self._compare(case, fresh=bool(self.found))
            if example and example.result.status != "fail" and not self.found:
                # A process can stall or die through no fault of its latest program.
                example = self._compare(case, fresh=True)
                self.unrepeated += example is None
        except CannotRun as error:
            self._error = error
            raise _Stop from None
        if example is None:
            path.unlink()
            return
        self.found.append(example)
        if sum(found.result.status == "timeout" for found in self.found) >= _MAX_HANGS:
            raise _Stop
        raise _Differs

    def _compare(self, case: Case, *, fresh: bool) -> Counterexample | None:
        subject = self.examinee.subject
        twin = self.pool.attempt(self.examinee.twin, case, DEFAULT_TIMEOUT)
        if (own := judge(case, "", twin)).status != "pass":
            raise CannotRun(f"this is a fault of distcheck: the twin gave `{own.outcome}`")
        attempt = self.pool.attempt(subject, case, DEFAULT_TIMEOUT, fresh=fresh)
        if (result := judge(case, subject.name, attempt, twin)).status == "pass":
            return None
        return Counterexample(case, result, [seen["got"] for seen in twin.records[0].observations])
