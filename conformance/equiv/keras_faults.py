"""Recognises the faults of Keras itself, which the suite ships as known deviations."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from distcheck.conformance import expectations


def clause_of_difference(
    cause: str, kind: str, name: str, factor: float, replicas: int, marks: Collection[str]
) -> str:
    """Returns the clause that a difference breaks if Keras's own code made it, or nothing."""
    stock = "stock step" in marks
    if cause == "clipping" and "optimizer clips" in marks:
        return "keras.clipping"
    if cause in ("update-scale", "metric-scale") and "scalar loss" in marks:
        if math.isclose(factor, replicas, rel_tol=0.03):
            return "keras.scalar_loss"
    if cause == "empty-replica" and name.startswith("moving_"):
        return "keras.empty_batch_norm"
    if kind == "batch log" and stock:
        return "keras.batch_logs"
    if cause == "empty-replica" and kind == "log" and stock and not math.isfinite(factor):
        return "keras.add_loss_empty"
    if cause in ("uneven-batch", "empty-replica") and stock and kind in ("gradient", "log"):
        return "keras.uneven_batch"
    if cause == "per-replica-weights" and stock and "scalar loss" not in marks:
        return "keras.masked_loss"
    return ""


def clause_of_failure(
    reply: Mapping[str, object], marks: Collection[str], *, workers: int, uneven: bool
) -> str:
    """The same, for an exception that only the replicas raise."""
    message = str(reply["raised"])
    if "accumulation" in marks and "merge_call" in message:
        return "keras.accumulation"
    if not reply.get("at_first_batch"):
        return ""
    suspects = {
        "keras.fit": workers > 1,
        "keras.ragged_input": "ragged input" in marks,
        "keras.string_input": "string input" in marks,
        "keras.indivisible_batch": uneven,
    }
    return next((clause for clause, fits in suspects.items() if fits), "")


def describe(clause: str, replicas: int, environment: Mapping[str, str]) -> str:
    """Returns a sentence on the fault, if the installed Keras is known to have it."""
    for known in expectations.shipped():
        named = any(case.partition("[")[0] == clause for case in known.cases)
        if named and known.model_copy(update={"replicas": ""}).holds_for(replicas, environment):
            versions = f"Keras {known.keras}" if known.keras else "every version tested"
            return f"The fault is Keras's, in {versions} ({clause}). {known.reason}"
    return ""
