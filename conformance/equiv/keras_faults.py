"""Recognises the faults of Keras itself, which the suite ships as known deviations."""

from __future__ import annotations

import math
from typing import NamedTuple

from packaging.version import Version

from distcheck.adapters.keras_fixes.support.fix import OLDEST
from distcheck.adapters.keras_fixes.support.names import IN_ENVIRONMENT
from distcheck.adapters.probe.protocol import Fact, Failed, Kind, Trait
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.config import deviations
from distcheck.conformance.config.deviations import Deviation
from distcheck.conformance.equiv.locating.places import Place
from distcheck.conformance.equiv.pair import Pair

_APPLY = """before the model is built:
    from distcheck.adapters import keras_fixes
    keras_fixes.apply("{}")"""


class KerasFault(NamedTuple):
    entry: Deviation
    explanation: str
    keras_fix: str
    """The one that mends it, if that is for the installed Keras."""

    def remedy(self) -> str:
        lead = (
            "Or apply distcheck's fix for Keras"
            if self.entry.remedy
            else "Apply distcheck's fix for Keras"
        )
        offer = f"{lead}, {_APPLY.format(self.keras_fix)}" * bool(self.keras_fix)
        return "\n".join(filter(None, [self.entry.remedy, offer]))

    def place(self, pair: Pair) -> Place:
        """Of a failure, whose traceback has nothing of the user's."""
        part, _, argument = self.entry.at.partition(".")
        spot = next((spot for name, spot in pair.stage.parts.items() if name == part), Location())
        return Place(spot.at(argument or spot.argument), "Keras cannot take this under a strategy")


def of_difference(
    pair: Pair, cause: str, kind: Kind, name: str, factor: float, place: Place
) -> list[str]:
    """Returns the clauses that a difference breaks, if Keras's own code made it.

    `factor` is that of a wrong scale, or NaN if the replicas' value is not finite.
    """
    facts = pair.facts
    stock, scalar = Fact.BUILT_IN_TRAIN_STEP in facts, Fact.SCALAR_LOSS in facts
    scaled = cause.endswith("-scale") and math.isclose(factor, pair.replicas, rel_tol=0.03)
    empty = cause == "empty-replica" and math.isnan(factor)
    split = cause in ("uneven-batch", "empty-replica") and not math.isnan(factor)
    in_keras = bool(place.spot.creates) if place else stock
    weighted = cause == "per-replica-weights" and in_keras
    suspects = {
        "keras.clipping": cause == "clipping"
        and Fact.OPTIMIZER_CLIPS in facts
        and (in_keras or not place),
        "keras.scalar_loss": scaled and scalar,
        "keras.empty_batch_norm": empty
        and (Fact.BATCH_NORM in facts or name.startswith("moving_")),
        "keras.add_loss_empty": empty and stock and kind == Kind.LOG,
        "keras.batch_logs": kind == Kind.BATCH_LOG and stock,
        "keras.uneven_batch": split and in_keras and kind == Kind.GRADIENT,
        "keras.weighted_mean_loss": weighted and Fact.WEIGHTED_MEAN in facts,
        "keras.masked_loss": weighted and Fact.MASK in facts,
        "keras.nadam": Fact.NADAM in facts and kind in (Kind.WEIGHT, Kind.OPTIMIZER),
    }
    return [clause for clause, fits in suspects.items() if fits]


def of_failure(pair: Pair, reply: Failed) -> list[str]:
    """The same, for an exception that only the replicas raise."""
    facts, traits = pair.facts, reply.clues.traits
    early, refused = Trait.FIRST_BATCH in traits, Trait.NO_AGGREGATION in traits
    firsts = [stream.totals[0] for stream in pair.baseline_streams.values() if stream.totals]
    suspects = {
        "keras.fit": early and pair.workers > 1,
        "keras.ragged_input": early and Fact.RAGGED_INPUT in facts,
        "keras.sparse_input": early and Fact.SPARSE_INPUT in facts,
        "keras.string_input": early and Fact.STRING_INPUT in facts,
        "keras.named_input": early and Fact.BOOL_INPUT in facts,
        "keras.indivisible_batch": early and any(rows % pair.replicas for rows in firsts),
        "keras.step_without_call": early and Fact.NO_CALL in facts,
        "keras.moving_average": Fact.OVERWRITES_WITH_AVERAGE in facts
        and Trait.NESTED_MERGE in traits,
        "keras.accumulation": Fact.ACCUMULATION in facts
        and (Trait.NESTED_MERGE in traits or refused),
        "keras.dropout": refused and Trait.IN_RANDOM_LAYER in traits,
        "keras.moving_statistics": refused and Trait.IN_BATCH_NORM in traits,
        "keras.steps_per_execution": Fact.STEPS_PER_EXECUTION in facts
        and Trait.IN_GRAPH_LOOP in traits,
    }
    return [clause for clause, fits in suspects.items() if fits]


def known(pair: Pair, clauses: list[str]) -> KerasFault | None:
    """The first of `clauses` that the installed Keras breaks."""
    subjects = {pair.subject_name, pair.description.base}
    in_force = {IN_ENVIRONMENT: " ".join(pair.subject.observed.keras_fixes)}
    has_fixes = Version(pair.environment.get("keras", "0")).release >= OLDEST
    for clause in clauses:
        for entry in deviations.shipped():
            if (
                clause in [case.partition("[")[0] for case in entry.cases]
                and subjects.intersection(entry.subjects)
                and entry.holds_for(pair.replicas, pair.environment | in_force)
            ):
                versions = f"Keras {entry.keras}" if entry.keras else "every version tested"
                explanation = f"The fault is Keras's, in {versions} ({clause}). {entry.reason}"
                return KerasFault(entry, explanation, entry.fix * has_fixes)
    return None
