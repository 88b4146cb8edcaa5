"""The fourth phase: finds the user's expression that is at fault."""

from __future__ import annotations

from distcheck.adapters.probe.protocol import Fact, Kind
from distcheck.conformance.equiv.locate.rates import wrong_rate
from distcheck.conformance.equiv.results import Culprit, Diagnosis


def locate(diagnosis: Diagnosis) -> Culprit:
    """Each cause says how to search. But no op computes a rate, or Keras's logs after a batch."""
    if diagnosis.culprit is not None:
        return diagnosis.culprit
    if difference := diagnosis.difference:
        if difference.kind is Kind.RATE:
            return wrong_rate(difference)
        if difference.kind is Kind.BATCH_LOG and Fact.BUILT_IN_TRAIN_STEP in diagnosis.sides.facts:
            does = "is logged as the mean of the replicas' own results"
            return Culprit.that(difference.quantity.location, does)
    return diagnosis.cause.locate(diagnosis) if diagnosis.cause.locate else Culprit()
