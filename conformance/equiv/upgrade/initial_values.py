"""Compares how variables start. Steps cannot: both sides take them from the same values."""

from __future__ import annotations

import math
from typing import NamedTuple

from distcheck.adapters.probe.archive import Array
from distcheck.conformance.equiv.measure.arrays import as_floats
from distcheck.conformance.equiv.setup.variables import WarmSide

_STANDARD_ERRORS = 6
"""Two samples of one distribution are fewer standard errors apart, in mean and in spread."""
_LEAST_SAMPLE = 30


class OtherStart(NamedTuple):
    """A variable whose initial values come from another distribution than before."""

    key: str
    label: str
    evidence: str


def other_starts(old: WarmSide, new: WarmSide) -> list[OtherStart]:
    """A scalar is left out. Each side keeps its own, so the steps show its effect."""
    found = []
    for key, variable in new.variables.items():
        values = [as_floats(value) for side in (old, new) for value in side.initial_values.get(key)]
        if len(values) == 2 and values[0].size > 1 and differ(*values):
            before, now = (f"{v.mean():.3g} with a spread of {v.std():.3g}" for v in values)
            evidence = f"It starts around {now} now, and around {before} before."
            found.append(OtherStart(key, variable.label, evidence))
    return found


def differ(one: Array, other: Array) -> bool:
    """Versions draw other random numbers, so only their distributions can be compared."""
    constant = [bool((values == values.flat[0]).all()) for values in (one, other)]
    if any(constant):
        return not all(constant) or not math.isclose(one.flat[0], other.flat[0], rel_tol=1e-6)
    if one.size < _LEAST_SAMPLE:
        return False
    error, spreads = 1 / math.sqrt(one.size), (float(one.std()), float(other.std()))
    moved = abs(float(one.mean() - other.mean())) / math.hypot(*spreads)
    return max(moved, abs(math.log(spreads[0] / spreads[1]))) > _STANDARD_ERRORS * error
