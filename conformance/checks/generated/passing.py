"""The generated programs that pass values through `run` and `merge_call`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from distcheck.conformance.checks.generated.choices import (
    OPTIONS,
    Choices,
    Compared,
    Program,
    table_of,
)
from distcheck.conformance.checks.generated.values import (
    across_the_replicas,
    arrays,
    by_place,
    by_value,
    dense_arrays,
    on_the_replicas,
)
from distcheck.conformance.checks.support.samples import COMMON
from distcheck.conformance.suite.composites import my_composite, ragged, sparse, taken_apart
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.trial import Trial, Value


def _unchanged(t: Trial, values: list[Choices], got: list[Replicas]) -> list[Compared]:
    pairs = zip(values, got, strict=True)
    return [Compared(results, dense_arrays(value, t.replicas)) for value, results in pairs]


def _echo(value: Choices, leading: int = 0) -> Callable[..., Value]:
    """A callable of the chosen kind, which returns the one argument behind its `leading` ones."""

    def function(*args: Value, **kwargs: Value) -> Value:
        (given,) = *args[leading:], *kwargs.values()
        return given

    class Holder:
        def __call__(self, *args: Value, **kwargs: Value) -> Value:
            return function(*args, **kwargs)

    kinds: dict[str, Callable[..., Value]] = {
        "a_function": function,
        "a_partial": functools.partial(function),
        "a_method": Holder().__call__,
        "an_object": Holder(),
    }
    return kinds[value["callable"]]


def run(t: Trial, values: list[Choices]) -> list[Compared]:
    def again(value: Choices, given: Value) -> Value:
        if value["passed_as"] == "keyword":
            return t.launch(_echo(value), x=given)
        return t.launch(_echo(value), given)

    return _unchanged(t, values, across_the_replicas(t, values, again))


def merge_call(t: Trial, values: list[Choices]) -> list[Compared]:
    def merged(value: Choices, mine: Value) -> Value:
        echo = _echo(value, leading=1)  # It is first given the strategy.
        if value["passed_as"] == "keyword":
            return t.context.merge_call(echo, kwargs={"x": mine})
        return t.context.merge_call(echo, (mine,))

    return _unchanged(t, values, on_the_replicas(t, values, merged))


def composite(t: Trial, values: list[Choices]) -> list[Compared]:
    """Ragged and sparse tensors are returned from `run`, and then passed on."""
    of_a_kind = {"ragged": ragged, "sparse": sparse}
    stated = [
        list(map(of_a_kind[value["kind"]], arrays({**value, "shape": "matrix"}, t.replicas)))
        for value in values
    ]

    def passed_on(value: Choices, mine: Value) -> Value:
        if value["through"] == "merge_call":
            return t.context.merge_call(lambda strategy, x: x, (mine,))
        return mine

    def step(mine: list[Value]) -> list[Value]:
        return [taken_apart(t, each) for each in by_place(t, values, mine, passed_on)]

    def program() -> Value:
        return t.launch(step, t.launch(lambda: [my_composite(t, x) for x in stated]))

    compared = []
    for got, wanted in zip(by_value(t.collect(program), values), stated, strict=True):
        for parts in got:
            parts["kind"] = np.asarray(parts["kind"]).item().decode()
        compared.append(Compared(got, wanted))
    return compared


_PASSED = table_of(
    *("shape", "known", "numbers", "source", "kind", "indices", "rows", "place"),
    passed_as=("position", "keyword"),
    callable=("a_function", "a_partial", "a_method", "an_object"),
)
RUN = Program({**_PASSED, **table_of("carried_by")}, run, eager_count=8, traced_count=5)
_SOURCES = (*OPTIONS["source"], "a_branch")
MERGE_CALL = Program({**_PASSED, "source": _SOURCES}, merge_call, eager_count=10, traced_count=4)
COMPOSITE = Program(
    table_of(
        "rows",
        "place",
        numbers=("small", "precise", "equal", "zero_on_the_first"),
        kind=("ragged", "sparse"),
        through=("run", "merge_call"),
    ),
    composite,
    eager_count=100,
    traced_count=12,
    dtypes=COMMON,
)
