"""The generated programs that differentiate through a collective."""

from __future__ import annotations

import numpy as np

from distcheck.conformance.checks.generated.choices import Choices, Compared, Program, table_of
from distcheck.conformance.checks.generated.values import (
    Call,
    arrays,
    axis_of,
    by_place,
    by_value,
    joined,
    launched,
    numbers,
)
from distcheck.conformance.checks.support.samples import Array, truth
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.trial import Trial, Value


def _weights(t: Trial, value: Choices, result: Array) -> list[Array]:
    """The gradient of each replica's loss by its result. Each has numbers of its own."""
    other = {**value, "number": value["number"] + 1}
    weights = [numbers(other, replica, result.shape) for replica in range(t.replicas)]
    if value["loss"] == "ignores_it":
        return [np.zeros_like(x) for x in weights]
    return weights


def _gradients(
    t: Trial, values: list[Choices], weights: list[list[Array]], call: Call
) -> list[Replicas]:
    """Each replica differentiates the weighted sum of what `call` makes of its values."""
    tf = t.tf

    def step(mine: list[Value]) -> Value:
        with tf.GradientTape() as tape:
            tape.watch(mine)
            results, loss = by_place(t, values, mine, call), tf.constant(0.0)
            for value, result, own in zip(values, results, weights, strict=True):
                if value["loss"] == "looks_up_rows":  # That makes its gradient indexed slices.
                    result = tf.gather(result, tf.constant(np.arange(len(own[0]))))
                if value["loss"] != "ignores_it":
                    loss += tf.cast(tf.reduce_sum(result * t.mine(own)), "float32")
        pairs = zip(mine, tape.gradient(loss, mine), strict=True)
        return [x - x if found is None else tf.convert_to_tensor(found) for x, found in pairs]

    return by_value(t.collect(lambda: launched(t, values, step)), values)


def all_reduce_gradient(t: Trial, values: list[Choices]) -> list[Compared]:
    def call(value: Choices, mine: Value) -> Value:
        return t.context.all_reduce(value["op"].upper(), mine)

    weights = [_weights(t, value, arrays(value, t.replicas)[0]) for value in values]
    compared = []
    for value, own, got in zip(values, weights, _gradients(t, values, weights, call), strict=True):
        total, bound = truth(value["op"], own)
        compared.append(Compared(got, [total] * t.replicas, bound))
    return compared


def all_gather_gradient(t: Trial, values: list[Choices]) -> list[Compared]:
    def call(value: Choices, mine: Value) -> Value:
        return t.context.all_gather(mine, axis_of(value))

    weights = [_weights(t, value, joined(value, t.replicas)) for value in values]
    compared = []
    for value, own, got in zip(values, weights, _gradients(t, values, weights, call), strict=True):
        total, bound = truth("sum", own)
        ends = np.cumsum([part.shape[axis_of(value)] for part in arrays(value, t.replicas)])
        compared.append(Compared(got, np.split(total, ends[:-1], axis_of(value)), bound))
    return compared


_LOSSES = ("weights_it", "ignores_it", "looks_up_rows")
_OF_ANY_VALUE = ("shape", "known", "source")
ALL_REDUCE_GRADIENT = Program(
    table_of("op", *_OF_ANY_VALUE, "place", loss=_LOSSES),
    all_reduce_gradient,
    eager_count=10,
    traced_count=2,
)
# Each value is alone in its call: see `all_gather.nested_gradient`.
ALL_GATHER_GRADIENT = Program(
    table_of(*_OF_ANY_VALUE, "axis", "rows", loss=_LOSSES[:1]),
    all_gather_gradient,
    eager_count=3,
    traced_count=3,
    dtypes=("float32", "float64"),
)
