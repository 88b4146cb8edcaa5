"""The generated programs that create and update variables."""

from __future__ import annotations

import itertools

import numpy as np

from distcheck.conformance.checks.generated.choices import (
    BROADCAST,
    Choices,
    Compared,
    Program,
    is_by_replicas,
    table_of,
)
from distcheck.conformance.checks.generated.values import (
    arrays,
    by_value,
    combined,
    dense_arrays,
    dense_shape,
    launched,
    numbers,
)
from distcheck.conformance.checks.support.samples import Array, truth
from distcheck.conformance.checks.support.writes import AGGREGATIONS, METHODS, assigned
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.trial import Trial, Value


def first_value(value: Choices) -> Array:
    """It is zero beside a number that has no digit to spare, so that their sum is exact."""
    before = value.get("before", "small")
    array = numbers({**value, "numbers": before}, 5, dense_shape(value))
    is_zero = value.get("numbers") == "precise" and before == "small"
    return np.zeros_like(array) if is_zero else array


def as_promised(t: Trial, values: list[Choices]) -> list[Choices]:
    """Across workers, ONLY_FIRST_REPLICA assumes that all replicas make the same update."""
    if t.workers == 1:
        return values
    alike = {"numbers": "equal", "kind": "dense", "rows": "even"}
    return [v | alike if v["aggregation"] == "only_first_replica" else v for v in values]


def written(t: Trial, value: Choices, old: Array) -> tuple[Array, float]:
    """What a variable holds after the replicas' parts were aggregated into it, with a bound."""
    change, bound = dense_arrays(value, t.replicas)[0], 0.0
    if value["aggregation"] != "only_first_replica" and is_by_replicas(value):
        change, bound = combined(value, value["aggregation"], t.replicas)
    terms = [old, change]
    if value.get("kind") == "slices":  # Each row may be added to the variable by itself.
        rows = np.concatenate(arrays(value, t.replicas))
        terms = [np.abs(old).max(0), *(rows / 2 if value["aggregation"] == "mean" else rows)]
    if bound or value.get("kind") == "slices":
        bound += truth("sum", terms)[1]
    return assigned(value["method"], old, change), bound


def write(t: Trial, values: list[Choices], variables: list[Value]) -> None:
    """Updates each variable once. One that the replicas do not update gets the first's part."""

    def update(variable: Value, part: Value, value: Choices) -> Value:
        method = value["method"]
        if value.get("kind") == "slices":
            method = method.replace("assign", "scatter")
        return t.tf.identity(getattr(variable, method)(part))

    def step(mine: list[Value]) -> list[Value]:
        triples = zip(variables, mine, values, strict=True)
        return [update(*triple) for triple in triples if is_by_replicas(triple[2])]

    def program() -> Value:
        results = []
        for variable, value in zip(variables, values, strict=True):
            if not is_by_replicas(value):
                first = t.tf.constant(arrays(value, t.replicas)[0])
                results.append(_update_across(t, variable, value, first))
        return results, launched(t, values, step)

    t.collect(program)


def _update_across(t: Trial, variable: Value, value: Choices, change: Value) -> Value:
    def update(target: Value, change: Value) -> Value:
        return getattr(target, value["method"])(change)

    with t.strategy.scope():
        if value["updated_by"] == "extended_update":
            return t.strategy.extended.update(variable, update, (change,))
        return update(variable, change)


def read(t: Trial, values: list[Choices], variables: list[Value]) -> list[Value]:
    def one(value: Choices, variable: Value) -> Value:
        if value.get("read") == "gather":
            return t.tf.gather(variable, t.tf.constant(np.arange(dense_shape(value)[0])))
        if value.get("read") == "convert":
            return t.tf.convert_to_tensor(variable)
        return variable.read_value()

    return list(map(one, values, variables))


def on_write(t: Trial, values: list[Choices]) -> list[Compared]:
    values = as_promised(t, values)
    variables = [t.variable(first_value(v), aggregation=v["aggregation"]) for v in values]
    write(t, values, variables)
    copies = by_value(t.run(lambda: read(t, values, variables)), values)
    stated = [written(t, value, first_value(value)) for value in values]
    pairs = zip(copies, stated, strict=True)
    return [Compared(got, [total] * t.replicas, bound) for got, (total, bound) in pairs]


def on_read(t: Trial, values: list[Choices]) -> list[Compared]:
    """Compares each replica's own copy, and with it the value that is read across replicas."""
    values = as_promised(t, values)
    zeros = [np.zeros_like(first_value(value)) for value in values]
    variables = [
        t.variable(
            first_value(value) if value["method"] == "assign" else zero,
            on_read=True,
            aggregation=value["aggregation"],
        )
        for value, zero in zip(values, zeros, strict=True)
    ]
    write(t, values, variables)
    across = by_value(t.collect(lambda: [v.read_value() for v in variables]), values)
    owns = by_value(t.run(lambda: read(t, values, variables)), values)
    compared = []
    for value, zero, own, whole in zip(values, zeros, owns, across, strict=True):
        copies = [assigned(value["method"], zero, part) for part in arrays(value, t.replicas)]
        total, bound = written(t, value, zero)
        got = Replicas({"copy": x, "read": y} for x, y in zip(own, whole, strict=True))
        compared.append(Compared(got, [{"copy": x, "read": total} for x in copies], bound))
    return compared


def creation(t: Trial, values: list[Choices]) -> list[Compared]:
    """The variables are created in the case's mode, and then read on the replicas."""
    made: dict[int, Value] = {}

    def create(where: str) -> None:
        # Eagerly each replica must ask for the variable. A trace may create it only once.
        for n, value in enumerate(values):
            if value["created_by"] == where and (t.mode == "eager" or n not in made):
                made[n] = t.tf.Variable(_initial_value(t, value), **declared(t, value))

    def program() -> Value:
        with t.strategy.scope():
            create("the_scope")
        t.launch(lambda: create("the_replicas"))
        return t.launch(lambda: [made[n].read_value() for n in range(len(values))])

    compared = []
    for value, got in zip(values, by_value(t.collect(program), values), strict=True):
        # Nothing says which call of a callable gives the first value.
        first = got[0] if value["initial"] == "a_callable_with_state" else first_value(value)
        compared.append(Compared(got, [first] * t.replicas))
    return compared


def _initial_value(t: Trial, value: Choices) -> Value:
    first, calls = first_value(value), itertools.count(t.worker)
    if value["initial"] == "a_callable_with_state":
        return lambda: t.tf.constant(numbers(value, next(calls), first.shape))
    if value["initial"] == "a_callable":
        return lambda: t.tf.constant(first)
    return t.tf.constant(first) if value["initial"] == "a_tensor" else first


def declared(t: Trial, value: Choices) -> dict[str, Value]:
    return {
        "synchronization": t.tf.VariableSynchronization[value["synchronization"].upper()],
        "aggregation": t.tf.VariableAggregation[value["aggregation"].upper()],
    }


_UPDATES = table_of(
    *("shape", "known", "numbers", "source"),
    aggregation=AGGREGATIONS,
    method=METHODS,
    before=("small", "not_finite"),
    read=("read_value", "convert", "gather"),
)
_BY = ("the_replicas", "the_scope", "extended_update")
ON_WRITE = Program({**_UPDATES, "updated_by": _BY}, on_write, eager_count=10, traced_count=4)
SCATTER = Program(
    {**_UPDATES, **table_of("indices", "rows"), "kind": ("slices",), "method": METHODS[:2]},
    on_write,
    eager_count=30,
    traced_count=2,
    dtypes=BROADCAST,
)
ON_READ = Program(_UPDATES, on_read, eager_count=8, traced_count=2)
CREATION = Program(
    table_of(
        "shape",
        aggregation=AGGREGATIONS,
        synchronization=("on_write", "on_read"),
        initial=("an_array", "a_tensor", "a_callable", "a_callable_with_state"),
        created_by=("the_scope", "the_replicas"),
    ),
    creation,
    eager_count=34,
    traced_count=8,
    dtypes=BROADCAST,
)
