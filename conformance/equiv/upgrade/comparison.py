"""Conducts a comparison between two environments, and looks for the causes of what differs.

The verdict comes from the subject in both. A difference there has one of two roots: the program
trains otherwise even on one replica, or distributing it changes it in just one environment. So
three further comparisons name the causes: one without a strategy between the environments, and the
ordinary one within each.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.subject import Subject
from distcheck.adapters.user_code import notebooks
from distcheck.conformance.equiv import summaries
from distcheck.conformance.equiv.comparison import Comparison
from distcheck.conformance.equiv.launching import Launcher
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.set_up import SetUp
from distcheck.conformance.equiv.sides import SideFailed
from distcheck.conformance.equiv.trials import is_same
from distcheck.conformance.equiv.upgrade.set_up import BothSetUp
from distcheck.conformance.equiv.upgrade.stage import UpgradeStage
from distcheck.conformance.runner.pool import Pool
from distcheck.reports.common.text import printable
from distcheck.reports.equiv.model import Equivalence, Finding

_ALONE = "tf.default"
_CAME = "This came with the upgrade: in the old environment, distributing does not change it."
_WENT = "The upgrade has mended this. The evidence is of the old environment."


class Upgrade(Comparison):
    stage_class = UpgradeStage
    _old_pool: Pool | None = None

    def _compare_and_try(self, pool: Pool) -> None:
        against = self._request.against
        assert against
        self._report.against = {"command": printable(str(against))}
        if self._request.subject.listen:
            raise CannotRun("--against runs on one host, so give a subject without `listen`")
        if notebooks.is_notebook(self._request.file):
            against.require("nbformat")
        with contextlib.ExitStack() as stack:
            self._old = self._old_pool or stack.enter_context(Pool(pool.environment, against))
            super()._compare_and_try(pool)
            if self._request.subject.name != _ALONE and self._needs_causes():
                self._find_causes(pool)

    @contextlib.contextmanager
    def _launching(self, pool: Pool) -> Iterator[Launcher]:
        request, report = self._request, self._report
        for each in self._old, pool:  # So that both import TensorFlow at once.
            each.supervisor(request.subject)
        with contextlib.ExitStack() as stack:
            old = Launcher(self._old, _without_fixes(request), self._incidents)
            stack.callback(old.close)
            self._new = Launcher(pool, request, self._incidents)
            stack.callback(self._new.close)
            summaries.describe_setting(report, request, self._new.description)
            report.against |= old.description.environment
            if old.description.replicas != report.replicas:
                raise CannotRun(
                    f"{report.subject} has {old.description.replicas} replicas in the old "
                    f"environment, and {report.replicas} in this one"
                )
            yield old

    def _set_up(self, launcher: Launcher, stage: int) -> SetUp:
        if stage > 1:
            self._new.end_stage()
        try:
            return BothSetUp(launcher, self._new, self._request, stage)
        except SideFailed as failure:
            if stage > 1:
                raise
            raise CannotRun(f"in the old environment, {failure.explained()}") from None

    def _needs_causes(self) -> bool:
        draws = any(isinstance(s, UpgradeStage) and s.draws_otherwise for s in self._stages)
        return draws or bool(self._report.findings)

    def _find_causes(self, pool: Pool) -> None:
        report, direct = self._report, list(self._report.findings)
        request = replace(self._request, trials=0)
        within, old_pool = replace(request, against=None), self._old
        alone = Subject(_ALONE, gpu=self._new.description.is_on_gpus, replicas=report.replicas)
        between = Upgrade(replace(request, subject=alone, replicas=None))
        between._old_pool = old_pool
        others = [
            self._further("between the environments, without a strategy", between, pool),
            self._further("within the old one", Comparison(_without_fixes(within)), old_pool),
            self._further("within this one", Comparison(within), pool),
        ]
        causes = [*others[0].findings, *_came_and_went(*others[1:])]
        is_complete = all(other.verdict != "unknown" for other in others)
        causes = [c for c in causes if c.warning or any(f.stage == c.stage for f in direct)]
        # What is allowed may stand for a difference only if nothing else can lie behind that.
        explaining = [c for c in causes if not c.warning and (is_complete or not c.allowed)]
        left = [found for found in direct if not any(_explains(c, found) for c in explaining)]
        report.findings = causes + [
            found for found in left if not any(is_same(found, c) for c in causes)
        ]

    def _further(self, where: str, comparison: Comparison, pool: Pool) -> Equivalence:
        self._progress.doing(f"Looking for causes {where}")
        found = comparison.run(pool)
        if found.reason == "interrupted":
            raise KeyboardInterrupt
        if found.reason and not any(f.cause == "fails" for f in self._report.findings):
            self._report.add_note(f"No causes could be looked for {where}: {found.reason}.")
        return found


def _without_fixes(request: Request) -> Request:
    return replace(request, subject=replace(request.subject, keras_fixes=()))


def _came_and_went(old: Equivalence, new: Equivalence) -> list[Finding]:
    """What distributing changes in just one environment. Without both verdicts, nothing is sure."""
    if "unknown" in (old.verdict, new.verdict):
        return []
    came = [f for f in new.findings if not any(is_same(f, other) for other in old.findings)]
    went = [f for f in old.findings if not any(is_same(f, other) for other in new.findings)]
    if any(found.cause == "fails" for found in came):  # What lies behind it was not reached.
        went = []
    # Their bars would be of another comparison than the report's.
    return [
        *(f.model_copy(update={"changed": _CAME, "layers": {}}) for f in came),
        *(f.model_copy(update={"changed": _WENT, "layers": {}, "fix": ""}) for f in went),
    ]


def _explains(cause: Finding, found: Finding) -> bool:
    """A fault in training shows in the logs too. Nothing but a failure explains a failure."""
    special = ("fails", "data", "initial-values")
    if cause.stage != found.stage or (cause.cause in special or found.cause in special):
        return (cause.stage, cause.cause) == (found.stage, found.cause)
    return cause.affects in (found.affects, "training")
