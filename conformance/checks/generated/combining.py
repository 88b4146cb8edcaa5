"""The generated programs that reduce and gather."""

from __future__ import annotations

import numpy as np

from distcheck.conformance.checks.generated.choices import (
    BROADCAST,
    Choices,
    Compared,
    Program,
    table_of,
)
from distcheck.conformance.checks.generated.values import (
    across_the_replicas,
    arrays,
    axis_of,
    by_place,
    by_value,
    combined,
    joined,
    launched,
    on_the_replicas,
)
from distcheck.conformance.checks.on_read import filled
from distcheck.conformance.checks.support.samples import truth
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.trial import Trial, Value

_BYTES = {"tiny": 16, "small": 40, "large": 1 << 20}
"""The size of a pack: about one value, a few, or more than all together."""


def _totals(t: Trial, values: list[Choices], got: list[Replicas]) -> list[Compared]:
    compared = []
    for value, results in zip(values, got, strict=True):
        if value.get("axis", "none") == "none":
            total, bound = combined(value, value["op"], t.replicas)
        else:
            total, bound = truth(
                value["op"], np.moveaxis(joined(value, t.replicas), axis_of(value), 0)
            )
        compared.append(Compared(results, [total] * t.replicas, bound))
    return compared


def _gathered(t: Trial, values: list[Choices], got: list[Replicas]) -> list[Compared]:
    pairs = zip(values, got, strict=True)
    return [Compared(results, [joined(value, t.replicas)] * t.replicas) for value, results in pairs]


def _options(t: Trial, value: Choices) -> Value:
    if value["packs"] == "one":
        return None
    return t.tf.distribute.experimental.CommunicationOptions(bytes_per_pack=_BYTES[value["packs"]])


def reduce(t: Trial, values: list[Choices]) -> list[Compared]:
    def call(value: Choices, given: Value) -> Value:
        axis = None if value["axis"] == "none" else axis_of(value)
        return t.strategy.reduce(value["op"].upper(), given, axis)

    return _totals(t, values, across_the_replicas(t, values, call))


def reduce_to(t: Trial, values: list[Choices]) -> list[Compared]:
    def call(value: Choices, given: Value) -> Value:
        return t.strategy.extended.reduce_to(value["op"].upper(), given, given)

    return _totals(t, values, across_the_replicas(t, values, call))


def batch_reduce_to(t: Trial, values: list[Choices]) -> list[Compared]:
    def call(value: Choices, given: Value) -> Value:
        batch = [given] if value["place"] == "alone" else given
        pairs = [(each, each) for each in batch]
        results = t.strategy.extended.batch_reduce_to(
            value["op"].upper(), pairs, _options(t, value)
        )
        return results[0] if value["place"] == "alone" else results

    return _totals(t, values, across_the_replicas(t, values, call))


def all_reduce(t: Trial, values: list[Choices]) -> list[Compared]:
    def call(value: Choices, mine: Value) -> Value:
        return t.context.all_reduce(value["op"].upper(), mine, _options(t, value))

    return _totals(t, values, on_the_replicas(t, values, call))


def gather(t: Trial, values: list[Choices]) -> list[Compared]:
    def call(value: Choices, given: Value) -> Value:
        return t.strategy.gather(given, axis_of(value))

    return _gathered(t, values, across_the_replicas(t, values, call))


def all_gather(t: Trial, values: list[Choices]) -> list[Compared]:
    def call(value: Choices, mine: Value) -> Value:
        return t.context.all_gather(mine, axis_of(value))

    return _gathered(t, values, on_the_replicas(t, values, call))


def all_reduce_variables(t: Trial, values: list[Choices]) -> list[Compared]:
    """Variables stand in place of some tensors. Each replica's own copy counts."""
    values = [{**v, "numbers": "equal"} if v["held_in"] == "on_write" else v for v in values]
    variables = {}
    for n, value in enumerate(values):
        parts = arrays(value, t.replicas)
        if value["held_in"] == "on_write":
            variables[n] = t.variable(parts[0])
        elif value["held_in"] == "on_read":
            variables[n] = filled(t, "only_first_replica", parts)

    def call(value: Choices, mine: Value) -> Value:
        return t.context.all_reduce(value["op"].upper(), mine)

    def step(mine: list[Value]) -> list[Value]:
        return by_place(t, values, [variables.get(n, x) for n, x in enumerate(mine)], call)

    return _totals(t, values, by_value(t.collect(lambda: launched(t, values, step)), values))


_OF_ANY_VALUE = ("shape", "known", "numbers", "source")
_OF_A_TOTAL = ("op", *_OF_ANY_VALUE, "kind", "indices", "rows")
_OF_A_GATHER = (*_OF_ANY_VALUE, "axis", "rows")
REDUCE = Program(
    table_of(*_OF_A_TOTAL, "carried_by", axis=("none", "first", "last")),
    reduce,
    eager_count=12,
    traced_count=5,
)
REDUCE_TO = Program(table_of(*_OF_A_TOTAL), reduce_to, eager_count=10, traced_count=3)
BATCH_REDUCE_TO = Program(
    table_of(*_OF_A_TOTAL, "packs", place=("alone", "in_a_list")),
    batch_reduce_to,
    eager_count=11,
    traced_count=4,
)
ALL_REDUCE = Program(
    table_of(*_OF_A_TOTAL, "place", "packs"), all_reduce, eager_count=15, traced_count=4
)
GATHER = Program(table_of(*_OF_A_GATHER, "carried_by"), gather, eager_count=6, traced_count=6)
ALL_GATHER = Program(table_of(*_OF_A_GATHER, "place"), all_gather, eager_count=10, traced_count=6)
ALL_REDUCE_VARIABLES = Program(
    table_of("op", "shape", "place", held_in=("a_tensor", "on_write", "on_read")),
    all_reduce_variables,
    eager_count=32,
    traced_count=0,
    dtypes=BROADCAST,
)
