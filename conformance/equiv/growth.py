"""Programs whose batch grows with the replica count, as in `64 * num_replicas_in_sync`.

The baseline is then given the larger batch too, so that steps can be compared. That hides how
the program trains with its smaller batch, which is looked at here.
"""

from __future__ import annotations

import math

import numpy as np

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.experiment import Experiment
from distcheck.conformance.equiv.findings import Findings
from distcheck.conformance.equiv.locating.places import of_a_fixed_divisor, said
from distcheck.conformance.equiv.pair import Pair


def sizes_to_multiply(pair: Pair) -> list[int]:
    """The batch sizes whose product with the replica count the baseline must get too."""
    if pair.grows:
        return [pair.baseline_streams["train"].totals[0]]
    # The batch is fixed, but a divisor may still be written as a product.
    share = sum(pair.streams["train"].batches[0].sizes) / pair.replicas
    named = share in pair.baseline.observed.replica_factors
    return [int(share)] if named and pair.replicas > 1 and share.is_integer() else []


def have_one_shape(ours: list[list[float]], theirs: list[list[float]]) -> bool:
    """Whether some schedule changes the rate, and at the same steps on both sides."""
    return any(
        len(set(own)) > 1
        and len(own) == len(other)
        and np.allclose(np.multiply(own, max(other)), np.multiply(other, max(own)), 1e-4, 0)
        for own, other in zip(ours, theirs, strict=False)
    )


def _rows(pair: Pair) -> tuple[int, int]:
    return pair.baseline_streams["train"].totals[0], pair.streams["train"].totals[0]


def note(pair: Pair) -> str:
    small, large = _rows(pair)
    return (
        f"The batch grows with the replica count, from {small} rows to {large}. Both sides had "
        "the larger one."
    )


def share_a_grown_rate(pair: Pair, findings: Findings) -> None:
    ours, theirs = pair.baseline.own, pair.subject.own
    rates = {key: theirs[key] for key in ours if pair.variables[key].is_rate}
    if any(ours[key] != rate for key, rate in rates.items()):
        ours |= rates
        findings.note("The learning rate grows with the batch, so both sides had the larger one.")


def warn_of_schedule(pair: Pair, findings: Findings) -> None:
    small, large = _rows(pair)
    evidence = (
        f"A step has {large} rows on the replicas and {small} on one, and the schedule takes as "
        f"many steps on both. So it lasts {large / small:.3g} times as many epochs."
    )
    place = said(
        pair.facts.get(Fact.SCHEDULE, Location()), "counts as many steps for a larger batch"
    )
    findings.add("schedule", "training", place, evidence=[evidence])


def check_divisor(experiment: Experiment, findings: Findings) -> None:
    """Is for sides that agree on the large batch: does the update stay the size that it was?"""
    small, large = _rows(pair := experiment.pair)
    factors = [
        factor for factor, rows in pair.baseline.observed.summed_terms if rows in (None, large)
    ]
    grown = f"the update is {large / small:.3g} times as large as on one replica with {small} rows."
    if any(math.isclose(factor * small, 1, rel_tol=1e-5) for factor in factors):
        evidence = f"The sum over all {large} rows is divided by {small}, so {grown}"
        place = of_a_fixed_divisor(experiment, small)
        findings.add(
            "update-scale", "training", place, evidence=[evidence], effect=large / small - 1
        )
    elif 1 in factors and Fact.ONE_BATCH not in pair.facts:
        place = of_a_fixed_divisor(experiment, 1)
        findings.add("summed-loss", "training", place, evidence=[f"With {large} rows, {grown}"])


def require_a_fair_comparison(pair: Pair, ratios: list[float], findings: Findings) -> None:
    """A divisor that grows with the batch, in a way that was not followed, looks like a fault."""
    multiplies = bool(pair.baseline.observed.replica_factors)
    lost = pair.grows and not multiplies
    short = len(pair.baseline_streams["train"].sizes) == 1 and multiplies
    smaller = ratios and math.isclose(float(np.median(ratios)) * pair.replicas, 1, rel_tol=0.05)
    if pair.replicas > 1 and (lost or short) and smaller and findings.found:
        findings.withdraw(*findings.found)
        raise CannotRun(
            "its batch grows with the replica count, and so it seems does the divisor of its loss. "
            "That is no fault, but one replica cannot be given the same. Fix the size for this "
            f"check: GLOBAL_BATCH = {_rows(pair)[1]} (at {pair.stage.location})"
        )
