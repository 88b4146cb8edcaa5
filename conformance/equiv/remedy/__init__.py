"""The fifth phase: says what to change. `trials.py` then tries what needs no edit."""

from __future__ import annotations

from distcheck.adapters.probe.protocol import Fact
from distcheck.conformance.equiv.remedy import mistakes
from distcheck.conformance.equiv.remedy.keras_deviations import KerasFault, recognise
from distcheck.conformance.equiv.results import Advice, Culprit, Diagnosis

_HOW_TO_APPLY = """distcheck's fix for Keras, before the model is built:
    from distcheck.adapters import keras_fixes
    keras_fixes.apply("{}")"""


def remedy(diagnosis: Diagnosis, culprit: Culprit) -> Advice:
    """The most exact advice wins: that for a fault of Keras, for the mistake, or for the cause."""
    usual, fault = _usual_fix(diagnosis, culprit), recognise(diagnosis, culprit)
    if fault is None:
        return Advice(usual, whole_script_in_scope=culprit.remedy is mistakes.OUTSIDE_THE_SCOPE)
    if fault.sign.is_a_second_fault:
        return Advice(usual, f"It has a second fault on top. {fault.explanation}")
    return Advice(_fix_for_keras(fault) or usual, fault.explanation, fault.keras_fix)


def _usual_fix(diagnosis: Diagnosis, culprit: Culprit) -> str:
    chosen = culprit.remedy or diagnosis.cause.remedy
    if chosen is None:
        return ""
    if chosen.under_keras and Fact.BUILT_IN_TRAIN_STEP in diagnosis.sides.facts:
        return chosen.under_keras
    return chosen.text


def _fix_for_keras(fault: KerasFault) -> str:
    workaround = fault.deviation.remedy
    if not fault.keras_fix:
        return workaround
    how = _HOW_TO_APPLY.format(fault.keras_fix)
    return f"{workaround}\nOr apply {how}" if workaround else f"Apply {how}"
