"""Runs a generated program, and narrows a failure down to the choices that it needs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from distcheck.conformance.checks.generated.choices import (
    Choices,
    Compared,
    Program,
    within_the_contract,
)
from distcheck.conformance.suite.encoding import encode, same
from distcheck.conformance.suite.trial import Trial

_PLAINEST_DTYPE = "float32"
_MOST_FAULTS = 3
"""So many different faults are named in one case, so that a known one does not hide the others."""


class Failure(NamedTuple):
    """A program that goes wrong: one of its values is wrong, or it raises."""

    values: list[Choices]
    wrong: Compared | None
    culprit: int = 0
    """The place of the wrong one among the values."""
    error: Exception | None = None


def verify(t: Trial, program: Program, values: list[Choices]) -> None:
    """Runs the program, and reports up to three faults, each named by the choices it needs."""
    failures: list[Failure] = []
    while values and len(failures) < _MOST_FAULTS and (failure := _attempt(t, program, values)):
        failures.append(_shrunk(t, program, failure))
        if failure.error and _is_poisoned(t, program):
            raise failure.error
        # Of values that fail together, the least plain one stands for the fault.
        needs = max((_needed(program, value) for value in failures[-1].values), key=len)
        values = [value for value in values if not needs.items() <= value.items()]
    if not failures:
        t.expect([], [], "the values that are wrong")
        return
    name = "; ".join(sorted({_name(program, failure) for failure in failures}))
    first = failures[0]
    wrong = first.wrong or Compared(f"raises {type(first.error).__name__}", "a result")
    label = f"the smallest program that fails: {_name(program, first)}"
    t.expect(wrong.got, wrong.stated, label, bound=wrong.bound, symptoms={name: wrong.got})
    t.observations[-1].pop("inputs", None)  # They are those of the last program that was tried.
    if first.error:
        raise first.error


def _attempt(t: Trial, program: Program, values: list[Choices]) -> Failure | None:
    try:
        with np.errstate(all="ignore"):
            compared = program.run(t, values)
    except Exception as error:
        if t.workers > 1:  # The other workers may not have raised, and would go another way.
            raise
        t.replace_worker = True
        return Failure(values, None, error=error)
    for place, each in enumerate(compared):
        if not _is_right(each):
            return Failure(values, each, place)
    return None


def _is_right(compared: Compared) -> bool:
    got, stated = list(compared.got), list(compared.stated)
    return _are_identical(got, stated) or same(
        encode(got, stated), encode(stated, got), compared.bound
    )


def _are_identical(got: list[Any], stated: list[Any]) -> bool:
    """Is far quicker than to encode long arrays."""
    return len(got) == len(stated) and all(
        isinstance(x, np.ndarray)
        and (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())
        for x, y in zip(got, stated, strict=True)
    )


def _is_poisoned(t: Trial, program: Program) -> bool:
    """After a collective has failed, all later ones in its process do, which tells nothing."""
    return bool(_attempt(t, program, [{**_plainest(program), "number": 0}]))


def _shrunk(t: Trial, program: Program, failure: Failure) -> Failure:
    """Takes values away, and then makes each choice plain, as long as it goes wrong alike."""

    def keep_if_it_fails(values: list[Choices]) -> bool:
        nonlocal failure
        found = _attempt(t, program, values) if values else None
        if found and type(found.error) is type(failure.error):
            failure = found
            return True
        return False

    if not failure.wrong or not keep_if_it_fails([failure.values[failure.culprit]]):
        size = len(failure.values)
        while size > 1:
            size = (size + 1) // 2
            for start in reversed(range(0, len(failure.values), size)):
                keep_if_it_fails(failure.values[:start] + failure.values[start + size :])
    for name, plainest in _plainest(program).items():
        # Values that are in one call must change their op or their place together.
        everyone = range(len(failure.values))
        for chosen in [everyone, *([n] for n in everyone if len(everyone) > 1)]:
            values = [
                within_the_contract({**value, name: plainest}, program.table)
                if n in chosen
                else value
                for n, value in enumerate(failure.values)
            ]
            if values != failure.values:
                keep_if_it_fails(values)
    return failure


def _plainest(program: Program) -> Choices:
    return {**{name: each[0] for name, each in program.table.items()}, "dtype": _PLAINEST_DTYPE}


def _needed(program: Program, value: Choices) -> Choices:
    return {name: value[name] for name, plain in _plainest(program).items() if value[name] != plain}


def _name(program: Program, failure: Failure) -> str:
    """Such as `only dtype=float16, shape=scalar`."""
    needs = [sorted(_needed(program, value).items()) for value in failure.values]
    each = [", ".join(f"{name}={option}" for name, option in pairs) for pairs in needs]
    name = "only " + " together with ".join(sorted(text or "a plain value" for text in each))
    if each == [""]:
        name = "even the plainest value"
    if failure.wrong and len(failure.wrong.got) < len(failure.wrong.stated):
        return f"{name}: a step is lost"
    return name
