"""The third phase: names the cause of what a measurement shows, from the causes it is given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from distcheck.adapters.probe.protocol import FailureKind, Kind
from distcheck.conformance.equiv.cause import Cause, Match
from distcheck.conformance.equiv.diagnose.callbacks import diagnose_change
from distcheck.conformance.equiv.diagnose.differences import diagnosis_of
from distcheck.conformance.equiv.diagnose.groups import groups
from distcheck.conformance.equiv.diagnose.signs import (
    AGREES_ON_FULL_BATCHES,
    IN_ORDER,
    NO_PATTERN,
    Investigation,
    Sign,
)
from distcheck.conformance.equiv.measure.arrays import ShapesDiffer
from distcheck.conformance.equiv.measure.measurements import (
    BatchNormMeasurement,
    CallbackMeasurement,
    Measurement,
    StepMeasurement,
)
from distcheck.conformance.equiv.results import Diagnosis, StepDifference
from distcheck.conformance.equiv.setup.side import SideFailed


def diagnose(measurement: Measurement, causes: Sequence[Cause]) -> Iterator[Diagnosis]:
    """Yields each diagnosis as soon as it is made, since the next may take many more steps."""
    for cause in causes:
        if cause.detect and (diagnosis := cause.detect(measurement)):
            yield diagnosis
    match measurement:
        case BatchNormMeasurement():
            pass  # What differs in it is due to batch normalisation, whatever its signs.
        case StepMeasurement(experiment=experiment, differing=differing):
            for keys in groups(experiment, differing):
                if experiment.kind_of(keys[0]) is not Kind.PRIVATE:  # That leaves no verdict.
                    for cause, match in _explain(StepDifference(experiment, keys), causes):
                        yield diagnosis_of(measurement, keys, cause, match)
        case CallbackMeasurement(changes=changes):
            for change in changes:
                yield diagnose_change(measurement, change, causes)


def _explain(difference: StepDifference, causes: Sequence[Cause]) -> list[tuple[Cause, Match]]:
    """Returns a cause for each sign that the difference shows."""
    difference.experiment.include_tape_gradients()
    signs, matches = Investigation(difference), []
    try:
        for sign in IN_ORDER:
            if sign.shows(signs):
                matches.append(_cause_of(sign, signs, causes))
                if sign.is_conclusive:
                    break
    except ShapesDiffer:
        matches = []
    except SideFailed as failure:  # The program needs its own size of batch.
        if failure.reply.kind is FailureKind.OUR_FAULT:
            raise
        matches = []
    matches = matches or [_cause_of(NO_PATTERN, signs, causes)]

    is_vague = all(cause.may_be_a_partial_batch for cause, _ in matches)
    if is_vague and AGREES_ON_FULL_BATCHES.shows(signs):
        cause, match = _cause_of(AGREES_ON_FULL_BATCHES, signs, causes)
        return [(cause, replace(match, evidence=[*matches[0][1].evidence, *match.evidence]))]
    return matches


def _cause_of(sign: Sign, signs: Investigation, causes: Sequence[Cause]) -> tuple[Cause, Match]:
    """Returns the first cause that explains the sign. The catch-alls are asked after the others."""
    in_order = sorted(causes, key=lambda cause: cause.is_catch_all)
    for asked in sign, NO_PATTERN:
        for cause in in_order:
            if asked in cause.explains and (match := cause.explains[asked](signs)):
                return cause, replace(match, evidence=[*sign.evidence, *match.evidence])
    raise LookupError("no cause explains NO_PATTERN")
