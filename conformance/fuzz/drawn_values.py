"""Draws values for one of the suite's generated programs, as the source of a check."""

from __future__ import annotations

import pprint
from collections.abc import Collection

from hypothesis import strategies as st

from distcheck.adapters.subjects.capabilities import EAGER, FUNCTION, TENSORFLOW, with_dtype
from distcheck.conformance.checks.generated import clauses
from distcheck.conformance.checks.generated.choices import Choices, within_the_contract
from distcheck.conformance.fuzz.programs import GeneratedCheck
from distcheck.conformance.suite.catalogue import built_in

_MOST_VALUES = 8
_SOURCE = """\
from distcheck.conformance.checks.generated.clauses import {name}
from distcheck.conformance.checks.generated.shrinking import verify


def program(t):
    verify(t, {name}, {values})
"""


@st.composite
def with_drawn_values(draw: st.DrawFn, lacks: Collection[str]) -> GeneratedCheck:
    """Unlike in the suite, each value has a dtype of its own."""
    needs = built_in().needs
    possible = [c for c in clauses.PROGRAMS if needs[c].isdisjoint({*lacks, TENSORFLOW})]
    clause = draw(st.sampled_from(possible))
    name, check = clauses.PROGRAMS[clause], built_in().checks[clause]
    program = getattr(clauses, name)
    table = program.table
    dtypes = [
        dtype
        for dtype in check.parameters.get("dtype", program.dtypes)
        # It would find again and again that TensorFlow cannot sum slices of bfloat16.
        if dtype != "bfloat16" and with_dtype(check.area, dtype) not in lacks
    ]
    options = {key: st.sampled_from(each) for key, each in {"dtype": dtypes, **table}.items()}
    drawn = draw(st.lists(st.fixed_dictionaries(options), min_size=1, max_size=_MOST_VALUES))
    values: list[Choices] = [
        {**within_the_contract(value, table), "number": n} for n, value in enumerate(drawn)
    ]
    source = _SOURCE.format(name=name, values=pprint.pformat(values, width=200))
    return GeneratedCheck(
        source, draw(st.sampled_from([m for m in check.modes if m in (EAGER, FUNCTION)]))
    )
