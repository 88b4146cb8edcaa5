"""Recognises the common reasons why a program fails under a strategy, and their roots."""

from __future__ import annotations

from typing import NamedTuple

from distcheck.adapters.probe.protocol import Fact, Failed, Trait
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.locating.places import Place, said
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.remedies import Slip


class Failure(NamedTuple):
    title: str
    place: Place


def recognise(pair: Pair, reply: Failed) -> Failure | None:
    clues, facts = reply.clues, reply.observed.facts
    rows = [size for stream in pair.baseline_streams.values() for size in stream.totals[:1]]
    rows += [size for stream in pair.streams.values() for size in stream.totals[:1]]
    if (spot := clues.outside_scope) and Trait.WRONG_SCOPE in clues.traits:
        remark = f"this makes {spot.creates} outside the scope"
        return Failure(
            "A part is made outside the strategy's scope", Place(spot, remark, Slip.SCOPE)
        )
    if spot := facts.get(Fact.MERGES_IN_FUNCTION, Location()):
        place = Place(spot, "the replicas must meet inside this", Slip.NESTED_FUNCTION)
        return Failure("The replicas cannot meet inside a nested tf.function", place)
    if spot := facts.get(Fact.MERGES_IN_BRANCH, Location()):
        place = Place(spot, "the replicas must meet inside this", Slip.BRANCH)
        return Failure("The replicas cannot meet inside a conditional or a loop", place)
    if spot := clues.stateful:
        place = said(spot, "keeps a state for each row of the global batch", Slip.STATEFUL)
        return Failure("A stateful layer cannot share its state out", place)
    for size, spot in clues.sizes:
        if size in rows:
            place = said(spot, f"asks for {size} rows, and a replica has fewer", Slip.FIXED_SIZE)
            return Failure("The global batch size is written into a shape", place)
    if clues.indexes_batch:
        does = "takes the first axis apart, of which each replica has only a part"
        place = said(clues.raised_at, does, Slip.FIRST_AXIS)
        return Failure("The first axis of the batch is not its rows", place)
    if Fact.USES_PER_REPLICA_VALUES in pair.facts and Trait.PER_REPLICA_VALUE in clues.traits:
        place = said(clues.raised_at, "is given a value for each replica", Slip.PARTS)
        return Failure("The replicas' values are taken for one tensor", place)
    if Fact.BUILDS_IN_STEP in facts and not pair.variables:
        place = said(facts[Fact.BUILDS_IN_STEP], "makes variables in the step", Slip.BUILDS)
        return Failure("Variables are made inside the step", place)
    return None
