"""Conducts a comparison through the stages of a program, to the verdict."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from tempfile import gettempdir
from typing import get_args

from distcheck.adapters.errors import NO_ROOM, CannotRun, SupervisorKilled
from distcheck.adapters.probe.protocol import Ended, Stage
from distcheck.adapters.user_code import scripts
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv import own_fixes, recurrence, summaries, trials
from distcheck.conformance.equiv.incidents import Incidents, StartOver
from distcheck.conformance.equiv.launching import Launcher
from distcheck.conformance.equiv.progress import Progress
from distcheck.conformance.equiv.request import STAGES, Request
from distcheck.conformance.equiv.set_up import SetUp
from distcheck.conformance.equiv.sides import SideFailed
from distcheck.conformance.equiv.stage import StageComparison
from distcheck.conformance.equiv.workers import NeedsKeras2
from distcheck.conformance.runner.pool import Pool
from distcheck.reports.common.text import printable
from distcheck.reports.equiv.model import Affects, Equivalence, Finding

_UNSAFE = (
    "without the whole sandbox, the script could upload or overwrite something on the way. "
    "If that does no harm, give --stages all"
)


class _NoFurther(Exception):
    """Why the program is not followed past the stages so far."""


class Comparison:
    stage_class = StageComparison

    def __init__(self, request: Request, progress: Progress | None = None) -> None:
        self._request, self._progress = request, progress or Progress()
        self._report = Equivalence(program=printable(request.label), subject=request.subject.name)
        self._stages: list[StageComparison] = []
        self._incidents = Incidents()
        self._concluded = False

    def run(self, pool: Pool | None = None) -> Equivalence:
        """Never raises for the program's sake, nor for Ctrl-C: what was found so far is kept."""
        environment = self._request.environment()
        try:
            try:
                with contextlib.nullcontext(pool) if pool else Pool(environment) as first:
                    self._compare_and_try(first)
            except NeedsKeras2:
                with Pool(environment | {"TF_USE_LEGACY_KERAS": "1"}) as second:
                    self._compare_and_try(second)
        except CannotRun as error:
            self._report.reason = str(error).strip()
        except KeyboardInterrupt:
            self._report.reason = "interrupted"
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            reason = f"cannot keep the steps' values in {gettempdir()}: {error.strerror}"
            self._report.reason = reason
        self._conclude()
        self._concluded = True
        return self._report

    def so_far(self) -> Equivalence:
        """A copy of the report, which has no verdict before the end."""
        unfinished = {} if self._concluded else {"verdict": "unknown", "reason": "interrupted"}
        return self._report.model_copy(update=unfinished, deep=True)

    def _compare_and_try(self, pool: Pool) -> None:
        blank = self._report
        self._attempt(pool, blank)
        if first_failures := recurrence.failures(self._report):
            self._progress.announce("The replicas fail. Trying again in new processes")
            self._attempt(pool, blank)
            recurrence.keep_recurring(first_failures, self._report)
        offered = [trial for stage in self._stages for trial in stage.trials]
        blamed = self._blame_the_fixes(pool)
        standing = [finding for finding in self._report.findings if finding not in blamed]
        wanted = [trial for trial in offered if trial.finding in standing]
        if wanted and self._request.trials:
            self._progress.doing("Trying the remedies")
            trials.run(wanted, self._request, self._report, lambda new: Comparison(new).run(pool))

    def _blame_the_fixes(self, pool: Pool) -> list[Finding]:
        """Returns the findings that are down to the program's own call of the Keras fixes."""
        request, report = self._request, self._report
        call = self._stages[-1].call_of_the_fixes if self._stages else None
        differs = any(not finding.allowed for finding in report.findings)
        may_try = request.own_fixes and request.trials and not request.against
        if call is None or not (differs and may_try):
            return []
        self._progress.doing("Trying it without the Keras fixes")
        return own_fixes.blame_where_due(
            call, request, report, lambda new: Comparison(new).run(pool)
        )

    def _attempt(self, pool: Pool, blank: Equivalence) -> None:
        """Compares from the start, into a copy of `blank`. After a kill, it does so again."""
        self._report, self._stages = blank.model_copy(deep=True), []
        try:
            try:
                self._compare(pool)
            except SupervisorKilled:
                self._incidents.start_over()
                raise
        except StartOver:
            self._progress.announce("A process was killed from outside. Starting again")
            self._attempt(pool, blank)
        except CannotRun as error:
            self._report.reason = str(error).strip()
        except SideFailed as failure:
            self._report.reason = failure.explained()

    def _compare(self, pool: Pool) -> None:
        request, report = self._request, self._report
        self._progress.doing("Starting TensorFlow")
        with self._launching(pool) as launcher:
            if launcher.why_no_sandbox:
                report.add_note(
                    f"The function ran without a sandbox, as the system has none: "
                    f"{launcher.why_no_sandbox}."
                )
            self._progress.doing("Setting the program up")
            set_up: SetUp | None = self._set_up(launcher, 1)
            while set_up and isinstance(stage := set_up.found, Stage):
                report.stages.append(str(stage.location))
                self._stages.append(
                    self.stage_class(set_up, stage, request, report, self._progress)
                )
                self._stages[-1].run()
                launcher.end_stage()
                try:
                    set_up = None if stage.is_last else self._next_stage(launcher)
                except _NoFurther as stop:
                    self._leave_the_rest(stop)
                    return
            if set_up and report.stages:  # The replicas have passed the earlier stages already.
                self._stages[-1].check_the_loop(len(report.stages))
            if set_up and report.stages and (places := set_up.found.observed.uncompared):
                where = ", ".join(map(str, places))
                report.leave_unchecked(f"what the replicas compute outside training (at {where})")
            if set_up and not report.stages:
                raise CannotRun(
                    "it ends without calling `fit` or updating a weight. If it only defines "
                    f"functions, name the one to check, as FILE:NAME (at {set_up.found.location})"
                )

    @contextlib.contextmanager
    def _launching(self, pool: Pool) -> Iterator[Launcher]:
        with contextlib.closing(Launcher(pool, self._request, self._incidents)) as launcher:
            summaries.describe_setting(self._report, self._request, launcher.description)
            yield launcher

    def _set_up(self, launcher: Launcher, stage: int) -> SetUp:
        return SetUp(launcher, self._request, stage)

    def _next_stage(self, launcher: Launcher) -> SetUp:
        """Runs the program once more, past the stages so far, if that is wanted and safe."""
        report, most = self._report, self._request.stages
        done = len(report.stages)
        if done == most:
            raise _NoFurther(f"--stages is {done}")
        if any(f.cause == "fails" and f.affects == "training" for f in report.findings):
            raise _NoFurther("the replicas do not get there")
        if not launcher.may_pass_stages:
            raise _NoFurther(_UNSAFE)
        self._progress.doing("Looking for a further stage")
        try:
            set_up = self._set_up(launcher, done + 1)
        except SideFailed as failure:
            if not failure.reply.is_the_programs:
                report.leave_unchecked(f"stage {done + 1}")
                raise
            raise _NoFurther(f"with its training cut short, {failure.explained()}") from None
        if done == STAGES and most is None and not isinstance(set_up.found, Ended):
            report.leave_unchecked(f"the stages from {set_up.found.location} on")
            raise CannotRun(f"it has more than {STAGES} stages: give --stages N or --stages all")
        if isinstance(set_up.found, Stage):
            self._progress.announce(f"Stage {done + 1} begins at {set_up.found.location}")
        return set_up

    def _leave_the_rest(self, why: _NoFurther) -> None:
        """Names what is left. There is no verdict if that plainly trains, unless it was asked."""
        report = self._report
        later = ", ".join(self._later_training())
        report.leave_unchecked(
            f"the training at {later}" if later else f"any stage after {report.stages[-1]}"
        )
        if later and len(report.stages) != self._request.stages:
            raise CannotRun(f"the training at {later} was not reached: {why}")
        report.add_note(f"The script was not followed past {report.stages[-1]}: {why}.")

    def _later_training(self) -> list[str]:
        """The calls of `fit` below the last stage. It can only add to a doubt."""
        file = self._request.file
        with contextlib.suppress(SyntaxError):
            calls = scripts.calls_to({"fit"}, scripts.parse(file))
            places = [str(Location(file, line, "")) for line in range(len(scripts.lines(file)) + 1)]
            reached = [line for line, place in enumerate(places) if place in self._report.stages]
            below = sorted({call.lineno for call in calls if call.lineno > max(reached, default=0)})
            return [places[line] for line in below] if reached else []
        return []

    def _conclude(self) -> None:
        report = self._report
        for note in self._incidents.notes():
            report.add_note(note)
        report.findings.sort(
            key=lambda found: (
                found.allowed,
                get_args(Affects).index(found.affects),
                -math.inf if found.effect is None else -found.effect,
            )
        )
        if any(not finding.allowed for finding in report.findings):
            report.verdict = "differs"
            if report.reason:
                report.add_note(f"The comparison is incomplete: {report.reason}.")
            report.reason = ""
        elif not report.reason:
            report.verdict = "equivalent"
