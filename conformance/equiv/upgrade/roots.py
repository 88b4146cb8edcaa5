"""Looks for the roots of what differs between two environments under a strategy.

Such a difference has one of two roots: the program trains otherwise even on one replica, or
distributing it changes it in just one environment. So three further comparisons name the causes:
one without a strategy between the environments, and the ordinary one within each.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from distcheck.adapters.subjects.subject import Subject
from distcheck.conformance.equiv.causes import data, fails, initial_values
from distcheck.conformance.equiv.comparison import Comparison
from distcheck.conformance.equiv.explainer import FollowUp
from distcheck.conformance.equiv.recurrence import is_a_failure, is_same
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.setup.launcher import NO_STRATEGY
from distcheck.conformance.equiv.upgrade.old_environment import without_fixes
from distcheck.conformance.runner.pool import Pool
from distcheck.reports.equiv.model import Equivalence, Finding

_CAME = "This came with the upgrade: in the old environment, distributing does not change it."
_WENT = "The upgrade has mended this. The evidence is of the old environment."
_OUTSIDE_THE_STEPS = (fails.CAUSE.id, data.CAUSE.id, initial_values.CAUSE.id)
"""These neither explain a difference in a step, nor are explained by one."""


def replace_findings_by_their_roots(
    done: FollowUp, old_pool: Pool, between_environments: Callable[[Request], Comparison]
) -> None:
    report, request = done.writer.report, replace(done.request, trials=0)
    direct, within = report.findings, replace(request, against=None)

    def compare(where: str, comparison: Comparison, pool: Pool) -> Equivalence:
        done.progress.doing(f"Looking for causes {where}")
        other = comparison.run_or_interrupt(pool)
        if other.reason and not any(map(is_a_failure, direct)):
            done.writer.add_notes([f"No causes could be looked for {where}: {other.reason}."])
        return other

    no_strategy = Subject(NO_STRATEGY, gpu=done.writer.is_on_gpus, replicas=report.replicas)
    undistributed = between_environments(replace(request, subject=no_strategy, replicas=None))
    between = compare("between the environments, without a strategy", undistributed, done.pool)
    old = compare("within the old one", Comparison(without_fixes(within)), old_pool)
    new = compare("within this one", Comparison(within), done.pool)

    stages = {finding.stage for finding in direct}
    roots = [*between.findings, *_came_and_went(old, new)]
    roots = [root for root in roots if root.warning or root.stage in stages]
    # What is allowed may stand for a difference only if nothing else can lie behind it.
    is_complete = all(other.verdict != "unknown" for other in (between, old, new))
    explaining = [root for root in roots if not root.warning and (is_complete or not root.allowed)]
    done.writer.withdraw(
        finding
        for finding in direct
        if any(_explains(root, finding) for root in explaining)
        or any(is_same(finding, root) for root in roots)
    )
    done.writer.add_from_elsewhere(roots)


def _came_and_went(old: Equivalence, new: Equivalence) -> list[Finding]:
    """What distributing changes in just one environment. Without both verdicts, nothing is sure."""
    if "unknown" in (old.verdict, new.verdict):
        return []
    came = [f for f in new.findings if not any(is_same(f, other) for other in old.findings)]
    went = [f for f in old.findings if not any(is_same(f, other) for other in new.findings)]
    if any(map(is_a_failure, came)):  # What lies behind the failure was not reached.
        went = []
    # Their bars by layer would be of another comparison than the report's.
    return [
        *(f.model_copy(update={"changed": _CAME, "layers": {}}) for f in came),
        *(f.model_copy(update={"changed": _WENT, "layers": {}, "fix": ""}) for f in went),
    ]


def _explains(root: Finding, finding: Finding) -> bool:
    if root.stage != finding.stage:
        return False
    if root.cause in _OUTSIDE_THE_STEPS or finding.cause in _OUTSIDE_THE_STEPS:
        return root.cause == finding.cause
    return root.affects in (finding.affects, "training")  # That shows in the logs too.
