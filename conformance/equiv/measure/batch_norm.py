"""Measures batch normalisation as it is written.

Nearly every program that has it differs by it, in all its gradients. So that this hides nothing
else, the sides synchronise it in the steps that they trace. They take a step as written eagerly,
which is far quicker than to trace a second time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from distcheck.conformance.equiv.measure import step
from distcheck.conformance.equiv.measure.experiment import Experiment
from distcheck.conformance.equiv.measure.measurements import BatchNormMeasurement, Measurement
from distcheck.conformance.equiv.measure.training import Training
from distcheck.conformance.equiv.no_verdict import NoVerdict
from distcheck.conformance.equiv.progress import Progress
from distcheck.conformance.equiv.setup.batches import Batch
from distcheck.conformance.equiv.setup.side import SideFailed

_NOTE = (
    "Batch normalisation was compared as written on the first step. In all else it was "
    "synchronised on both sides, to look for other differences behind it."
)


def as_written(synchronised: Experiment, number: int, progress: Progress) -> Iterator[Measurement]:
    """Takes a step again as written, if it is the first, or the first with an empty replica."""
    training, batch = synchronised.training, synchronised.batch
    if batch.split.leaves_a_replica_empty in training.batch_norm_compared:
        return
    training.batch_norm_compared.add(batch.split.leaves_a_replica_empty)
    yield Measurement(sides=training.sides, notes=(_NOTE,))
    progress.doing(f"Step {number}, with batch normalisation as written")
    try:
        written = _take_as_written(training, batch)
    except SideFailed as failure:
        if failure.lost:
            raise
        training.restart_sides(synchronise=False)  # The step runs only as a graph.
        yield from _compare(_take_as_written(training, batch), synchronised, number, progress)
        training.restart_sides(synchronise=True)
    else:
        yield from _compare(written, synchronised, number, progress)


def _take_as_written(training: Training, batch: Batch) -> Experiment:
    written = Experiment(training, "train", batch, batch_norm_as_written=True)
    written.start()
    written.measure_gaps()
    training.steps_measured += 1
    return written


def _compare(
    written: Experiment, synchronised: Experiment, number: int, progress: Progress
) -> Iterator[Measurement]:
    written.add_noise({key: gap.noise for key, gap in synchronised.gaps.items()})
    suspects = [key for key in written.suspects() if key in synchronised.gaps]
    if written.batch.split.leaves_a_replica_empty:
        differing = _not_finite(written)
    else:
        differing = [key for key in suspects if key not in synchronised.suspects()]
        if differing:
            progress.announce(f"Step {number} differs in {written.name_of(differing[0])}")
    yield BatchNormMeasurement(
        sides=written.sides,
        step=number,
        experiment=written,
        differing=differing,
        differs=bool(suspects),
    )
    written.close()


def _not_finite(written: Experiment) -> list[str]:
    return [key for key, gap in written.gaps.items() if not math.isfinite(gap.distance)]


def measure_then_give_up(
    training: Training, batches: list[Batch], failure: SideFailed
) -> Iterator[Measurement]:
    """Measures a program that fails when it is synchronised, and then raises NoVerdict."""
    sides = training.sides
    first = yield from step.take(training, "train", batches[0], 1)
    differing, omissions = step.confirm(first, first.suspects())
    yield BatchNormMeasurement(
        sides=sides,
        step=1,
        omissions=tuple(omissions),
        experiment=first,
        differing=differing,
        differs=bool(differing),
    )
    if batch := next((batch for batch in batches if batch.split.leaves_a_replica_empty), None):
        written = _take_as_written(training, batch)
        differing = _not_finite(written)
        yield BatchNormMeasurement(
            sides=sides,
            step=batch.index + 1,
            experiment=written,
            differing=differing,
            differs=bool(differing),
        )
    raise NoVerdict(
        "not-comparable",
        "what lies behind batch normalisation cannot be checked, since the program fails "
        f"when that is synchronised: {failure}",
    )
