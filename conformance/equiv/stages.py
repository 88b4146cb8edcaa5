"""Goes through the stages of a program. To come to a later one, the program is run again."""

from __future__ import annotations

import contextlib

from distcheck.adapters.probe.protocol import Ended, Fact
from distcheck.adapters.user_code import scripts
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.measure.measurements import Failure, Measurement, Measurements
from distcheck.conformance.equiv.no_verdict import NoVerdict
from distcheck.conformance.equiv.pipeline import Pipeline
from distcheck.conformance.equiv.recurrence import is_a_failure
from distcheck.conformance.equiv.request import STAGES
from distcheck.conformance.equiv.setup.launcher import Launchers
from distcheck.conformance.equiv.setup.loader import Loader, find_stage
from distcheck.conformance.equiv.setup.side import SideFailed
from distcheck.reports.equiv.model import Omission

_UNSAFE = (
    "without the whole sandbox, the script could upload or overwrite something on the way. "
    "If that does no harm, give --stages all"
)


class _NoFurther(Exception):
    """The reason why the program is not followed past the stages so far."""


class StageLoop:
    """One attempt at comparing all stages of a program."""

    def __init__(self, pipeline: Pipeline, launchers: Launchers) -> None:
        self._pipeline, self._launchers = pipeline, launchers
        self._request, self._writer = pipeline.request, pipeline.writer
        self._done: list[Loader] = []

    def run(self) -> None:
        self._pipeline.progress.doing("Setting the program up")
        found = find_stage(self._launchers, self._request, 1)
        if isinstance(found, Ended):
            raise NoVerdict(
                "no-training",
                "it ends without calling `fit` or updating a weight. If it only defines "
                f"functions, name the one to check, as FILE:NAME (at {found.location})",
            )
        while isinstance(found, Loader):
            self._done.append(found)
            self._pipeline.compare_stage(found)
            for launcher in self._launchers:
                launcher.end_stage()
            if found.stage.is_last:
                return
            try:
                found = self._next_stage()
            except _NoFurther as why:
                self._leave_the_rest(why)
                return
        self._pipeline.explain(self._rest_of_the_loop())
        if uncompared := ", ".join(map(str, found.observed.uncompared)):
            text = f"what the replicas compute outside training (at {uncompared})"
            self._writer.add_omissions([Omission(kind="outside-training", text=text)])

    def _next_stage(self) -> Loader | Ended:
        """Runs the program once more, past the stages so far, if that is wanted and safe."""
        done, most = len(self._done), self._request.stages
        if done == most:
            raise _NoFurther(f"--stages is {done}")
        if any(is_a_failure(f) and f.affects == "training" for f in self._writer.report.findings):
            raise _NoFurther("the replicas do not get there")
        if not self._launchers.baseline.may_pass_stages:
            raise _NoFurther(_UNSAFE)
        self._pipeline.progress.doing("Looking for a further stage")
        try:
            found = find_stage(self._launchers, self._request, done + 1)
        except SideFailed as failure:
            if not failure.reply.is_the_programs:
                self._omit_stages(f"stage {done + 1}")
                raise
            raise _NoFurther(f"with its training cut short, {failure.as_reason()}") from None
        if isinstance(found, Loader):
            if done == STAGES and most is None:
                self._omit_stages(f"the stages from {found.stage.location} on")
                text = f"it has more than {STAGES} stages: give --stages N or --stages all"
                raise NoVerdict("stage-not-reached", text)
            self._pipeline.progress.announce(f"Stage {done + 1} begins at {found.stage.location}")
        return found

    def _leave_the_rest(self, why: _NoFurther) -> None:
        """Names what is left. There is no verdict if that plainly trains, unless it was asked."""
        last, later = self._done[-1].stage.location, ", ".join(map(str, self._later_fits()))
        self._omit_stages(f"the training at {later}" if later else f"any stage after {last}")
        if later and len(self._done) != self._request.stages:
            raise NoVerdict("stage-not-reached", f"the training at {later} was not reached: {why}")
        self._writer.add_notes([f"The script was not followed past {last}: {why}."])

    def _omit_stages(self, text: str) -> None:
        self._writer.add_omissions([Omission(kind="stage", text=text)])

    def _later_fits(self) -> list[Location]:
        """Returns the calls of `fit` below the last stage. They can only add to a doubt."""
        file, stages = self._request.file, [loader.stage.location for loader in self._done]
        if reached := [stage.line for stage in stages if stage.file == file and stage.line]:
            with contextlib.suppress(SyntaxError):
                lines = {call.lineno for call in scripts.calls_to({"fit"}, scripts.parse(file))}
                return [Location(file, line) for line in sorted(lines) if line > max(reached)]
        return []

    def _rest_of_the_loop(self) -> Measurements:
        """Tries the Python around the last step, which has been seen to run without a strategy."""
        loader = self._done[-1]
        sides = loader.loaded_sides()
        if Fact.USES_PER_REPLICA_VALUES not in sides.facts or not sides.baseline.is_undistributed:
            return
        if any(is_a_failure(fault.finding) for fault in self._writer.stage.faults):
            return
        self._pipeline.progress.doing("Running the rest of the loop")
        try:
            loader.run_to_the_end(len(self._done))
        except SideFailed as error:
            if error.is_the_subjects and not error.lost:
                yield Failure(sides=sides, step=1, error=error, moment="the script, after its step")
            else:
                text = f"the rest of the loop at {sides.stage.location}, on the replicas ({error})"
                yield Measurement(
                    sides=sides, omissions=(Omission(kind="outside-training", text=text),)
                )
