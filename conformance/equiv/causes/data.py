"""The replicas lose rows of the data, or get some twice.

No step can show that, since both sides are given the same batches. So a whole pass is compared.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.cause import Cause, Remedy
from distcheck.conformance.equiv.measure import control
from distcheck.conformance.equiv.measure.measurements import (
    BeforeTraining,
    Measurement,
)
from distcheck.conformance.equiv.results import Culprit, Diagnosis
from distcheck.conformance.equiv.setup.batches import Stream
from distcheck.conformance.equiv.setup.sides import LoadedSides

_LEAST_OVERLAP = 0.02
"""The part of the rows that must repeat."""
_DEVIATIONS = 4
"""Rows that repeat by chance, as after `repeat().shuffle()`, vary by the root of their count."""
UNSEEDED_SHUFFLE = Remedy(
    "Give the shuffle a seed, so that all workers take their shares of one order."
)


class DataFault(NamedTuple):
    """The way in which the subject's pass over the data differs from the baseline's."""

    evidence: str
    effect: float
    """The part of the data that is affected."""
    overlaps: bool = False
    loses_rows: bool = False


def _detect(measurement: Measurement) -> Diagnosis | None:
    if not isinstance(measurement, BeforeTraining):
        return None
    sides = measurement.sides
    baseline, subject = sides.baseline_streams["train"], sides.subject_streams["train"]
    fault = _other_row_count(sides, baseline, subject) or overlap(baseline, subject)
    if fault is None:
        return None
    control.require_the_same_data(sides)
    return Diagnosis(
        cause=CAUSE,
        measurement=measurement,
        evidence=[fault.evidence],
        effect=fault.effect,
        culprit=_culprit(sides, fault),
    )


def _other_row_count(sides: LoadedSides, baseline: Stream, subject: Stream) -> DataFault | None:
    expected, rows = sum(baseline.totals), sum(subject.totals)
    loses_rows, repeats_rows = subject.ended and rows < expected, baseline.ended and rows > expected
    if not (loses_rows or repeats_rows) or _is_down_to_the_batch_size(sides, baseline, subject):
        return None
    text = f"In one pass the replicas get {_rows(subject)}, and one replica gets {_rows(baseline)}."
    return DataFault(text, abs(rows - expected) / expected, loses_rows=loses_rows)


def _rows(stream: Stream) -> str:
    count = f"{sum(stream.totals):,} rows"
    return count if stream.ended else f"at least {count}"


def _is_down_to_the_batch_size(sides: LoadedSides, baseline: Stream, subject: Stream) -> bool:
    """Batches of another size drop another remainder, and `take` gets other rows of them."""
    if not subject.sizes or not (sides.batch_grows or sides.stage.has_input_function):
        return False
    batches_per_step = 1
    if sides.stage.has_input_function:
        batches_per_step = sides.replicas // sides.subject.processes
    if len(subject.sizes) == math.ceil(len(baseline.sizes) / batches_per_step):
        return True
    drops_the_remainder = len(set(baseline.totals)) == 1
    gap = abs(sum(subject.totals) - sum(baseline.totals))
    return drops_the_remainder and gap < max(subject.totals)


def overlap(baseline: Stream, subject: Stream) -> DataFault | None:
    """Counts the rows that two replicas both get, beyond the duplicates that the data has."""
    count = min(len({digest for _, digest in baseline.rows}), len(subject.rows))
    duplicates = count - len({digest for _, digest in baseline.rows[:count]})
    first_rows = subject.rows[:count]
    shared = len(set(first_rows)) - len({digest for _, digest in first_rows})
    if shared - duplicates <= max(_LEAST_OVERLAP * count, _DEVIATIONS * math.sqrt(duplicates), 1):
        return None
    return DataFault(
        f"Of the first {count:,} rows that the replicas get, {shared:,} repeat a row of another "
        f"replica's, and others are missed. On one replica, {duplicates:,} are repeats.",
        (shared - duplicates) / count,
        overlaps=True,
    )


def _culprit(sides: LoadedSides, fault: DataFault) -> Culprit:
    facts = sides.facts
    if sides.stage.has_input_function and Fact.SHARDS not in facts and not fault.loses_rows:
        function = facts.get(Fact.INPUT_FUNCTION, Location())
        return Culprit(function, "this gives every worker all the rows")
    if fault.overlaps and Fact.UNSEEDED_SHUFFLE in facts:
        remark = "each worker shuffles in its own way before it takes its share"
        return Culprit(facts[Fact.UNSEEDED_SHUFFLE], remark, UNSEEDED_SHUFFLE)
    if Fact.GENERATOR in facts:
        return Culprit(sides.stage.parts["data"], "Keras reads ahead in this generator")
    return Culprit()


CAUSE: Cause = Cause(
    id="data",
    title="The replicas do not get each row once",
    recognised_by="A pass over the data gives the replicas more or fewer rows than the baseline, "
    "or gives two of them the same rows, as a shuffle without a seed does on several workers.",
    detect=_detect,
    remedy=Remedy(
        "Give each worker its own rows:\n"
        "    dataset.shard(context.num_input_pipelines, context.input_pipeline_id)"
    ),
    explains_wrong_logs=False,
)
