"""Compares one pass over the data on the two sides. Steps cannot: they are given equal batches."""

from __future__ import annotations

import math
from typing import NamedTuple

from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.batches import Stream
from distcheck.conformance.equiv.locating.places import Place
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.remedies import Slip

_LEAST_OVERLAP = 0.02
_DEVIATIONS = 4
"""Rows that repeat by chance, as after `repeat().shuffle()`, vary by the root of their count."""


class DataFault(NamedTuple):
    evidence: str
    effect: float
    """The part of the data that is affected."""
    overlaps: bool = False
    loses: bool = False


def rows_lost_or_repeated(pair: Pair) -> DataFault | None:
    own, theirs = pair.baseline_streams["train"], pair.streams["train"]
    ours, rows = sum(own.totals), sum(theirs.totals)
    lost, repeated = theirs.ended and rows < ours, own.ended and rows > ours
    if (lost or repeated) and not _is_down_to_batch_size(pair, own, theirs):
        text = f"In one pass the replicas get {_rows(theirs)}, and one replica gets {_rows(own)}."
        return DataFault(text, abs(rows - ours) / ours, loses=lost)
    return overlap(own, theirs)


def overlap(own: Stream, theirs: Stream) -> DataFault | None:
    """Looks among as many rows as the data has different ones, for those that two replicas get."""
    count = min(len({digest for _, digest in own.rows}), len(theirs.rows))
    usual = count - len({digest for _, digest in own.rows[:count]})
    shared = len(set(theirs.rows[:count])) - len({digest for _, digest in theirs.rows[:count]})
    if shared - usual <= max(_LEAST_OVERLAP * count, _DEVIATIONS * math.sqrt(usual), 1):
        return None
    return DataFault(
        f"Of the first {count:,} rows that the replicas get, {shared:,} repeat a row of another "
        f"replica's, and others are missed. On one replica, {usual:,} are repeats.",
        (shared - usual) / count,
        overlaps=True,
    )


def place_of(pair: Pair, fault: DataFault) -> Place:
    facts = pair.facts
    if pair.stage.has_input_function and Fact.SHARDS not in facts and not fault.loses:
        return Place(
            facts.get(Fact.INPUT_FUNCTION, Location()), "this gives every worker all the rows"
        )
    if fault.overlaps and Fact.UNSEEDED_SHUFFLE in facts:
        remark = "each worker shuffles in its own way before it takes its share"
        return Place(facts[Fact.UNSEEDED_SHUFFLE], remark, Slip.UNSEEDED)
    if Fact.GENERATOR in facts:
        return Place(pair.stage.parts["data"], "Keras reads ahead in this generator")
    return Place()


def _rows(stream: Stream) -> str:
    return f"{'' if stream.ended else 'at least '}{sum(stream.totals):,} rows"


def _is_down_to_batch_size(pair: Pair, own: Stream, theirs: Stream) -> bool:
    """Batches of another size drop another remainder, and `take` gets other rows of them."""
    if not theirs.sizes or not (pair.grows or pair.stage.has_input_function):
        return False
    gap = abs(sum(theirs.totals) - sum(own.totals))
    per_pipeline = pair.replicas // pair.workers if pair.stage.has_input_function else 1
    taken = len(theirs.sizes) == math.ceil(len(own.sizes) / per_pipeline)
    return taken or (len(set(own.totals)) == 1 and gap < max(theirs.totals))
