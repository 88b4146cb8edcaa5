"""What a verdict must say of a stage, apart from the steps' numbers."""

from __future__ import annotations

from distcheck.adapters.probe.protocol import Fact
from distcheck.conformance.equiv import growth
from distcheck.conformance.equiv.pair import Pair
from distcheck.reports.equiv.model import Finding

_NOTES = {
    Fact.LOCAL_DIVISOR: "compute_average_loss is given one replica's batch size (at {}).",
    Fact.UNDISTRIBUTED: "The loop makes no strategy, and was checked with its dataset distributed. "
    "Under one, pass that through experimental_distribute_dataset (at {}).",
    Fact.LOOP_CUT: "A loop of steps inside a tf.function was cut to one round (at {}).",
}
_SWITCHED_OFF = {
    Fact.XLA: "XLA (jit_compile was switched off)",
    Fact.STEPS_PER_EXECUTION: "steps_per_execution (it was tried once, and then set to 1)",
    Fact.ONE_BATCH: "all batches but the first (they come from no tf.data.Dataset)",
    Fact.CALLBACKS_LEFT_OUT: "the callbacks (without a sandbox they could save or send)",
    Fact.TRAINS_IN_FUNCTION: "the fit inside the function (at {})",
}
_HIDE_UNEVEN_BATCHES = ("per-replica-weights", "local-statistics", "clipping")
_COARSE = 0.005
"""A threshold from this part of the gradient upwards is worth saying."""


def notes(pair: Pair) -> list[str]:
    stage = pair.stage
    found = [text.format(pair.facts[fact]) for fact, text in _NOTES.items() if fact in pair.facts]
    if stage.wrapped_in_run:
        found.append(
            f"The loop at {stage.location} has no strategy.run. Its step was checked as a replica "
            "would run it, so a finding is what to change before distributing it."
        )
    if made := dict.fromkeys(pair.observed.strategies):
        found.append(f"{pair.subject_name} took the place of the program's {', '.join(made)}.")
    if stage.callbacks:
        found.append(f"These callbacks took part: {', '.join(stage.callbacks)}.")
    if stage.skipped_callbacks:
        skipped = ", ".join(stage.skipped_callbacks)
        found.append(f"These only save, log or stop, and were left out: {skipped}.")
    if pair.grows:
        found.append(growth.note(pair))
    if strays := [variable.label for variable, _ in pair.strays.values()]:
        found.append(f"These variables exist on one side only: {', '.join(strays[:5])}.")
    return found


def unchecked(pair: Pair, findings: list[Finding], finest: float) -> list[str]:
    """`finest` is the lowest threshold of any gradient, as a part of that gradient."""
    facts, train = pair.facts, pair.streams.get("train")
    found = [text.format(facts[fact]) for fact, text in _SWITCHED_OFF.items() if fact in facts]
    if train and not train.ended and not train.has_no_last:
        found.append(f"the last batch (it lies beyond the {len(train.sizes):,} read: see --limit)")
    if _COARSE <= finest < 1:
        found.append(f"differences below {100 * finest:.2g}% (rounding is as large)")
    uneven = train and not all(batch.even for batch in train.batches)
    for cause in dict.fromkeys(f.cause for f in findings if f.allowed and f.step):
        if cause != "batch-norm":  # That one is mended in order to look behind it.
            found.append(f"a fault below 2% of the allowed {cause}")
        if uneven and cause in _HIDE_UNEVEN_BATCHES:
            found.append(f"uneven batches behind the allowed {cause}")
    return found
