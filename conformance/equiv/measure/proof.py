"""Decides whether steps that have agreed prove anything."""

from __future__ import annotations

from distcheck.adapters.probe.protocol import Fact
from distcheck.conformance.equiv.measure.training import Training
from distcheck.conformance.equiv.no_verdict import NoVerdict
from distcheck.reports.common.text import first_few

_COARSEST_THRESHOLD = 0.25
"""If noise could hide a difference of this part of every gradient, agreement proves nothing."""


def require_proof(training: Training) -> None:
    sides, stage = training.sides, training.sides.stage
    if stage.trains and not training.weights_have_moved:
        raise NoVerdict(
            "no-training",
            f"no weight moved {sides.baseline.where_it_runs}, so there is no training to compare. "
            f"If the learning rate starts at zero, raise --steps (at {stage.location})",
        )
    if stage.trains and training.finest_threshold > _COARSEST_THRESHOLD:
        raise NoVerdict(
            "not-comparable",
            "rounding alone changes every gradient by so much that a fault could not be seen",
        )
    if labels := list(dict.fromkeys(training.uncomparable.values())):
        raise NoVerdict(
            "not-comparable",
            f"its step changes {first_few(labels)}, which cannot be compared: the "
            "sides have it in different shapes, or the replicas' values do not combine to "
            "the baseline's",
        )
    if Fact.UNTRACKED_VARIABLE in sides.facts:
        raise NoVerdict(
            "not-comparable",
            "its step makes or updates a variable that cannot be followed "
            f"(at {sides.facts[Fact.UNTRACKED_VARIABLE] or stage.location})",
        )
