"""Shows why it matters that two ranks add in different orders: inputs on which they differ."""

from __future__ import annotations

import numpy as np

from distcheck.reference.collectives.symbols import members
from distcheck.reference.msccl.program import Fault, Place
from distcheck.reference.msccl.values import Value, history

_LARGE = 1e8
"""In float32, adding 1 to it changes nothing."""

Sums = dict[int, Value]
"""The inputs and partial sums of a total, by their set of ranks, the smallest first."""


def explain(place: Place, one: tuple[int, Value], other: tuple[int, Value]) -> Fault:
    """Each is a rank and its total.

    One rank joins two parts that the other joins only after a third has come to one of them. So
    if those two cancel, the third is lost in just one of the totals.
    """
    ours, theirs = _sums(one[1]), _sums(other[1])
    ranks, early = next(item for item in ours.items() if item[0] not in theirs)
    wider, late = next(item for item in theirs.items() if item[0] & ranks == ranks)
    a, b = (members(operand.symbol.present)[0] for operand in early.operands)
    c = members(wider & ~ranks)[0]
    inputs = [{a: _LARGE, b: -_LARGE, c: 1.0}.get(r, 0.0) for r in members(one[1].symbol.present)]
    partner = next(
        operand.symbol.present for operand in late.operands if operand.symbol.present >> c & 1
    )
    near, far = (a, b) if partner >> a & 1 else (b, a)
    assert early.step
    assert late.step
    return Fault(
        "order",
        f"Ranks {one[0]} and {other[0]} add up {place} in different orders, so their floats "
        "can differ.",
        (
            (early.step, f"adds in the order (rank {a} + rank {b}) + rank {c}"),
            (late.step, f"adds in the order (rank {near} + rank {c}) + rank {far}"),
        ),
        f"If the ranks have the float32 inputs {' '.join(f'{x:g}' for x in inputs)}, then rank "
        f"{one[0]} gets {_total(ours, inputs):g} and rank {other[0]} gets "
        f"{_total(theirs, inputs):g}.",
        {
            value.step: [operand.symbol.present for operand in value.operands]
            for value in [*ours.values(), *theirs.values()]
            if value.step
        },
    )


def _sums(total: Value) -> Sums:
    made = (value for value in history(total) if len(value.operands) != 1)
    return {v.symbol.present: v for v in sorted(made, key=lambda v: v.symbol.present.bit_count())}


def _total(sums: Sums, inputs: list[float]) -> float:
    known: dict[int, np.float32] = {}
    for ranks, value in sums.items():
        parts = [known[operand.symbol.present] for operand in value.operands]
        known[ranks] = parts[0] + parts[1] if parts else np.float32(inputs[members(ranks)[0]])
    return float(known[max(known)])
