"""Compares one pass over the data on the two sides. Steps cannot: they are given equal batches."""

from __future__ import annotations

import math

from distcheck.conformance.equiv.batches import Stream
from distcheck.conformance.equiv.pair import Pair


def rows_lost_or_repeated(sides: Pair) -> tuple[str, float] | None:
    """Returns the evidence, and the part of the data that is affected."""
    own, theirs = sides.own_streams["train"], sides.streams["train"]
    ours, rows = sum(own.totals), sum(theirs.totals)
    lost, repeated = theirs.ended and rows < ours, own.ended and rows > ours
    if (lost or repeated) and not _is_down_to_batch_size(sides, own, theirs):
        text = f"In one pass the replicas get {_rows(theirs)}, and one replica gets {_rows(own)}."
        return text, abs(rows - ours) / ours
    firsts = theirs.batches[:2] if sides.replicas > 1 and sides.one.about["piped"] else []
    same = [sides.one.ask(do="compare_parts", files=batch.files)[0]["same"] for batch in firsts]
    if same and all(same):
        return "Two replicas get the very same rows in a step.", 1 - 1 / sides.replicas
    return None


def _rows(stream: Stream) -> str:
    return f"{'' if stream.ended else 'at least '}{sum(stream.totals):,} rows"


def _is_down_to_batch_size(sides: Pair, own: Stream, theirs: Stream) -> bool:
    """Batches of another size drop another remainder, and `take` gets other rows of them."""
    piped = sides.one.about["piped"]
    if not theirs.sizes or not (sides.grows or piped):
        return False
    gap = abs(sum(theirs.totals) - sum(own.totals))
    per_pipeline = sides.replicas // sides.workers if piped else 1
    taken = len(theirs.sizes) == math.ceil(len(own.sizes) / per_pipeline)
    return taken or (len(set(own.totals)) == 1 and gap < max(theirs.totals))
