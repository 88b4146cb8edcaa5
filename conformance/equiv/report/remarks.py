"""What a verdict must say of a stage, apart from its steps and its findings."""

from __future__ import annotations

from distcheck.adapters.probe.protocol import Fact
from distcheck.conformance.equiv.cause import Cause
from distcheck.conformance.equiv.diagnose.reruns import LEFT_OVER
from distcheck.conformance.equiv.setup.sides import LoadedSides, Sides
from distcheck.reports.common.text import first_few
from distcheck.reports.equiv.model import Omission, OmissionKind

_NOTES = {
    Fact.LOCAL_DIVISOR: "compute_average_loss is given one replica's batch size (at {}).",
    Fact.UNDISTRIBUTED: "The loop makes no strategy, and was checked with its dataset distributed. "
    "Under one, pass that through experimental_distribute_dataset (at {}).",
    Fact.LOOP_CUT: "A loop of steps inside a tf.function was cut to one round (at {}).",
}
_OMISSIONS: dict[Fact, tuple[OmissionKind, str]] = {
    Fact.XLA: ("switched-off", "XLA (jit_compile was switched off)"),
    Fact.STEPS_PER_EXECUTION: (
        "switched-off",
        "steps_per_execution (it was tried once, and then set to 1)",
    ),
    Fact.ONE_BATCH: ("batches", "all batches but the first (they come from no tf.data.Dataset)"),
    Fact.CALLBACKS_LEFT_OUT: (
        "callback",
        "the callbacks (without a sandbox they could save or send)",
    ),
    Fact.TRAINS_IN_FUNCTION: ("stage", "the fit inside the function (at {})"),
}
_COARSE_THRESHOLD = 0.005
"""A threshold from this part of the gradient upwards is worth saying."""


def notes(sides: LoadedSides) -> list[str]:
    stage, facts, notes = sides.stage, sides.facts, list(sides.notes)
    notes += [text.format(facts[fact]) for fact, text in _NOTES.items() if fact in facts]
    if stage.wrapped_in_run:
        notes.append(
            f"The loop at {stage.location} has no strategy.run. Its step was checked as a replica "
            "would run it, so a finding is what to change before distributing it."
        )
    if strategies := ", ".join(dict.fromkeys(sides.observed.strategies)):
        notes.append(f"{sides.subject_name} took the place of the program's {strategies}.")
    if stage.callbacks:
        notes.append(f"These callbacks took part: {', '.join(stage.callbacks)}.")
    if skipped := ", ".join(stage.skipped_callbacks):
        notes.append(f"These only save, log or stop, and were left out: {skipped}.")
    if sides.batch_grows:
        small, large = sides.first_batch_rows
        notes.append(
            f"The batch grows with the replica count, from {small} rows to {large}. Both sides had "
            "the larger one."
        )
    if isinstance(sides, Sides) and sides.unmatched_variables:
        labels = [unmatched.variable.label for unmatched in sides.unmatched_variables.values()]
        notes.append(f"These variables exist on one side only: {first_few(labels, 5)}.")
    return notes


def omissions(sides: LoadedSides, allowed: list[Cause], finest_threshold: float) -> list[Omission]:
    """`allowed` are the causes that were found in a step, and that the user accepts."""
    facts, train = sides.facts, sides.streams.get("train")
    omissions = list(sides.omissions)

    def add(kind: OmissionKind, text: str) -> None:
        omissions.append(Omission(kind=kind, text=text))

    for fact, (kind, text) in _OMISSIONS.items():
        if fact in facts:
            add(kind, text.format(facts[fact]))
    if train and not train.ended and not train.has_no_last:
        add(
            "batches", f"the last batch (it lies beyond the {len(train.sizes):,} read: see --limit)"
        )
    if _COARSE_THRESHOLD <= finest_threshold < 1:
        add("precision", f"differences below {100 * finest_threshold:.2g}% (rounding is as large)")
    has_uneven_batches = train and not all(batch.has_equal_shards for batch in train.batches)
    for cause in allowed:
        if cause.hides_smaller_faults:
            add(
                "behind-allowed",
                f"a second fault whose effect is under {LEFT_OVER:.0%} of that of {cause.id}",
            )
        if cause.hides_uneven_batches and has_uneven_batches:
            add("behind-allowed", f"uneven batches behind the allowed {cause.id}")
    return omissions
