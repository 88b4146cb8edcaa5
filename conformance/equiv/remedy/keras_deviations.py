"""Recognises the faults of Keras itself, by the signs in `config/keras_deviations.toml`."""

from __future__ import annotations

import math
from typing import NamedTuple

from packaging.version import Version

from distcheck.adapters.keras_fixes.support.fix import OLDEST
from distcheck.adapters.keras_fixes.support.names import IN_ENVIRONMENT
from distcheck.adapters.probe.protocol import Fact
from distcheck.conformance.config import deviations
from distcheck.conformance.config.deviations import Condition, Deviation, DeviationSign
from distcheck.conformance.equiv.diagnose.systematic_error import FACTOR_TOLERANCE
from distcheck.conformance.equiv.measure.measurements import Failure
from distcheck.conformance.equiv.results import Culprit, Diagnosis
from distcheck.conformance.equiv.setup.sides import LoadedSides


class KerasFault(NamedTuple):
    """A deviation of the installed Keras, with the sign by which it was recognised."""

    deviation: Deviation
    sign: DeviationSign
    keras_fix: str
    """The fix that mends it, if the fixes are for the installed Keras."""

    @property
    def explanation(self) -> str:
        deviation = self.deviation
        versions = f"Keras {deviation.keras}" if deviation.keras else "every version tested"
        clause = self.sign.clause or deviation.cases[0].partition("[")[0]
        return f"The fault is Keras's, in {versions} ({clause}). {deviation.reason}"


def recognise(diagnosis: Diagnosis, culprit: Culprit) -> KerasFault | None:
    """Returns the first deviation that the installed Keras has, and whose sign shows."""
    sides, conditions = diagnosis.sides, _conditions(diagnosis, culprit)
    has_fixes = Version(sides.environment.get("keras", "0")).release >= OLDEST
    for deviation in deviations.shipped():
        for sign in deviation.signs:
            if _shows(sign, diagnosis, conditions) and _is_in_force(deviation, sides):
                return KerasFault(deviation, sign, deviation.fix if has_fixes else "")
    return None


def _is_in_force(deviation: Deviation, sides: LoadedSides) -> bool:
    if not {sides.subject_name, sides.description.base}.intersection(deviation.subjects):
        return False
    fixes = {IN_ENVIRONMENT: " ".join(sides.subject.observed.keras_fixes)}
    return deviation.holds_for(sides.replicas, sides.environment | fixes)


def _shows(sign: DeviationSign, diagnosis: Diagnosis, conditions: set[Condition]) -> bool:
    measurement, difference = diagnosis.measurement, diagnosis.difference
    traits = measurement.error.reply.clues.traits if isinstance(measurement, Failure) else []
    if sign.causes and not any(cause.id in sign.causes for cause in diagnosis.cause.lineage):
        return False
    if sign.quantities and not (difference and difference.kind in sign.quantities):
        return False
    return (
        all(trait in traits for trait in sign.traits)
        and conditions.issuperset(sign.conditions)
        and all(fact in diagnosis.sides.facts for fact in sign.facts)
    )


def _conditions(diagnosis: Diagnosis, culprit: Culprit) -> set[Condition]:
    sides, difference = diagnosis.sides, diagnosis.difference
    first_batches = [
        stream.totals[0] for stream in sides.baseline_streams.values() if stream.totals
    ]
    is_in_a_keras_object = bool(culprit.location.creates)
    holds = {
        Condition.SEVERAL_WORKERS: sides.subject.processes > 1,
        Condition.INDIVISIBLE_BATCH: any(rows % sides.replicas for rows in first_batches),
        Condition.NO_LINE_OF_THE_USERS: is_in_a_keras_object or not culprit,
        Condition.INSIDE_KERAS: (
            is_in_a_keras_object if culprit else Fact.BUILT_IN_TRAIN_STEP in sides.facts
        ),
    }
    if difference:
        is_finite = math.isfinite(difference.experiment.gaps[difference.key].distance)
        variable = difference.experiment.sides.variables.get(difference.key)
        holds |= {
            Condition.FINITE: is_finite,
            Condition.NOT_FINITE: not is_finite,
            Condition.TIMES_THE_REPLICA_COUNT: is_finite
            and math.isclose(difference.factor, sides.replicas, rel_tol=FACTOR_TOLERANCE),
            Condition.MOVING_STATISTIC: bool(variable and variable.is_moving_statistic),
        }
    return {condition for condition, is_true in holds.items() if is_true}
