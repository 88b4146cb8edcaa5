"""Diagnoses a variable that the callbacks change differently on the two sides.

Callbacks cannot be called again, so only the two signs count that a single call shows.
"""

from __future__ import annotations

from collections.abc import Sequence

from distcheck.conformance.equiv.cause import Cause
from distcheck.conformance.equiv.diagnose.signs import COPIES_DIFFER, NO_PATTERN, WRONG_FACTOR
from distcheck.conformance.equiv.measure.measurements import CallbackChange, CallbackMeasurement
from distcheck.conformance.equiv.remedy import mistakes
from distcheck.conformance.equiv.results import Culprit, Diagnosis, SameFault


def diagnose_change(
    measurement: CallbackMeasurement, change: CallbackChange, causes: Sequence[Cause]
) -> Diagnosis:
    on_subject, on_baseline = measurement.sides.phrases
    evidence = [
        f"Before this step, a callback changes it by a norm of {change.subject_norm:.4g} "
        f"{on_subject}, and of {change.baseline_norm:.4g} {on_baseline}."
    ]
    sign, remedy = NO_PATTERN, None
    if change.copies_differ:
        sign = COPIES_DIFFER
        evidence.append("The workers change their copies differently.")
    elif change.factor is not None:
        sign, remedy = WRONG_FACTOR, mistakes.COUNT_IN_A_CALLBACK
        evidence.append(f"It is {change.factor:.4g} times the value {on_baseline}.")
    remark = f"a callback changes it otherwise {on_subject}"
    return Diagnosis(
        cause=next(cause for cause in causes if cause.is_catch_all and sign in cause.explains),
        measurement=measurement,
        evidence=evidence,
        names=[f"the change of {change.label}"],
        effect=change.distance / (change.baseline_norm or change.distance),
        culprit=Culprit(change.location, remark, remedy),
        same_fault=SameFault.IF_SAME_CAUSE_AND_STEP,
    )
