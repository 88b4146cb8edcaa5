"""Turns a value's choices into numbers, and into a tensor on a replica."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distcheck.conformance.checks.generated.choices import DIGITS, Choices, call_of
from distcheck.conformance.checks.support.samples import Array, distinct, numpy_dtype, truth
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.kinds import SLICES, kind_of
from distcheck.conformance.suite.trial import Trial, Value

Call = Callable[[Choices, Value], Value]
SHAPES = {
    "vector": (3,),
    "scalar": (),
    "one_element": (1,),
    "matrix": (3, 2),
    "cube": (2, 1, 3),
    "long": (1031,),
}


class Batch(NamedTuple):
    """A named tuple, which a structure must not turn into a plain one."""

    members: list[Value]


def axis_of(value: Choices) -> int:
    return len(SHAPES[value["shape"]]) - 1 if value.get("axis") == "last" else 0


def dense_shape(value: Choices) -> tuple[int, ...]:
    """Slices stand for a tensor with more rows than they have themselves."""
    shape = SHAPES[value["shape"]]
    return (shape[0] + 2, *shape[1:]) if value.get("kind") == "slices" else shape


def arrays(value: Choices, replicas: int) -> list[Array]:
    """Each replica's part of a value. For indexed slices, these are their rows."""
    shapes = [list(SHAPES[value["shape"]]) for _ in range(replicas)]
    if value.get("rows") == "uneven":
        for replica, shape in enumerate(shapes):
            shape[axis_of(value)] += (replica + value["number"]) % 2
    if value.get("rows") == "none_on_one" and replicas > 1:
        shapes[-(value["number"] % 2)][axis_of(value)] = 0
    return [numbers(value, replica, shape) for replica, shape in enumerate(shapes)]


def numbers(value: Choices, replica: int, shape: Sequence[int]) -> Array:
    chosen, dtype = value.get("numbers", "small"), value["dtype"]
    like = 0 if chosen == "equal" else replica
    array = distinct(like + 1, shape, "int64", salt=value["number"])[like]
    if dtype == "bool":
        return np.asarray(array > 0)
    if dtype == "string":
        return np.array(array.astype(bytes), object)
    array = np.array(array, numpy_dtype(dtype))
    if chosen == "zero_on_the_first" and replica == 0:
        array[...] = 0
    if chosen == "precise":  # It is lost on a detour through any narrower dtype.
        array.flat[:1] = 2 ** (DIGITS[dtype] - 2) + 1 if replica == 0 else 0
    if chosen == "not_finite" and replica != value["number"] % 2:
        array.flat[:1] = [np.inf, -np.inf, np.nan][value["number"] % 3]
    return array


def indices(value: Choices, replicas: int) -> list[Array]:
    """The rows that each replica's slices stand for. They overlap, repeat and have no order."""
    size, dtype = dense_shape(value)[0], value.get("indices", "int32")
    return [
        ((np.arange(len(rows)) ** 2 + replica + value["number"]) % size)[::-1].astype(dtype)
        for replica, rows in enumerate(arrays(value, replicas))
    ]


def dense_arrays(value: Choices, replicas: int) -> list[Array]:
    """Each replica's part of a value as a dense array, whatever its kind."""
    parts = arrays(value, replicas)
    if value.get("kind") != "slices":
        return parts
    return [densified(value, part) for part in zip(indices(value, replicas), parts, strict=True)]


def joined(value: Choices, replicas: int) -> Array:
    """The replicas' parts, one after the other along the value's axis."""
    return np.concatenate(arrays(value, replicas), axis_of(value))


def combined(value: Choices, op: str, replicas: int) -> tuple[Array, float]:
    """The sum or the mean of the replicas' parts, as a dense array, and the rounding allowed."""
    total, bound = truth(op, dense_arrays(value, replicas))
    if value.get("kind") == "slices":  # Rows that repeat may be added in any order.
        rows = np.concatenate(arrays(value, replicas))
        bound = max(bound, truth(op, [*rows, *[0 * rows[0]] * replicas])[1])
    return total, bound


def densified(value: Choices, got: Any) -> Any:
    """Adds up what `taken_apart` has made of slices. Anything else stays as it is."""
    if not isinstance(got, tuple) or value.get("kind") != "slices":
        return got
    at, rows = got
    dense = np.zeros(dense_shape(value), rows.dtype)
    try:
        np.add.at(dense, at, rows)
    except (IndexError, ValueError):  # The indices do not fit the rows, which is a wrong answer.
        return got
    return dense


def taken_apart(value: Value) -> Value:
    return (value.indices, value.values) if kind_of(value) == SLICES else value


def hidden(t: Trial, tensor: Value, value: Choices) -> Value:
    """Returns the tensor with only as much of its shape known as the value has chosen."""
    known, shape = value.get("known", "whole_shape"), tensor.shape.as_list()
    if known == "whole_shape":
        return tensor
    shapes = {
        "all_but_rows": [None if n == axis_of(value) else size for n, size in enumerate(shape)],
        "rank": [None] * len(shape),
        "nothing": None,
    }
    return t.tf.compat.v1.placeholder_with_default(tensor, shapes[known])


def launched(t: Trial, values: list[Choices], step: Callable[[list[Value]], Value]) -> Value:
    """Runs `step` on each replica's part of all values, each of which comes from its source."""
    parts = [arrays(value, t.replicas) for value in values]
    by_function = getattr(t.strategy, "experimental_distribute_values_from_function", None)

    def from_a_function(mine: list[Array]) -> Value:
        assert by_function
        return by_function(lambda context: t.tf.constant(mine[context.replica_id_in_sync_group]))

    passed = [n for n, value in enumerate(values) if value.get("source") == "argument"]
    branched = [n for n, value in enumerate(values) if value.get("source") == "a_branch"]
    given = t.strategy.run(lambda: {n: t.mine(parts[n]) for n in passed}) if passed else {}
    for n, value in enumerate(values):
        if value.get("source") == "value_function" and by_function:
            given[n] = from_a_function(parts[n])

    def in_a_branch() -> dict[int, Value]:
        return {n: t.mine(parts[n]) for n in branched}

    def make(given: dict[int, Value]) -> Value:
        if branched:
            given = {**given, **t.tf.cond(t.tf.constant(True), in_a_branch, in_a_branch)}
        tensors = [
            t.tf.identity(given[n]) if n in given else t.mine(parts[n]) for n in range(len(values))
        ]
        return step([_of_its_kind(t, *pair) for pair in zip(tensors, values, strict=True)])

    return t.launch(make, given)


def _of_its_kind(t: Trial, tensor: Value, value: Choices) -> Value:
    tensor = hidden(t, tensor, value)
    if value.get("kind") != "slices":
        return tensor
    shape = t.tf.constant(np.array(dense_shape(value), value.get("indices", "int32")))
    return t.tf.IndexedSlices(tensor, t.mine(indices(value, t.replicas)), shape)


def by_place(t: Trial, values: list[Choices], items: list[Value], call: Call) -> list[Value]:
    """Returns what `call` makes of each item, which it is given alone or in a structure.

    It is also given the first item's choices, of which those of the call are the same for all.
    """
    calls: dict[Any, list[int]] = {}
    for n, value in enumerate(values):
        calls.setdefault(call_of(value) or n, []).append(n)
    results: dict[int, Value] = {}
    for members in calls.values():
        first = values[members[0]]
        if first.get("place") == "in_a_list":
            found = call(first, [items[n] for n in members])
        elif first.get("place") == "in_a_named_tuple":
            found = call(first, [Batch([items[n] for n in members])])[0].members
        elif first.get("place") == "in_a_dict":  # The replicas fill it in different orders.
            is_second = t.context and t.tf.get_static_value(t.context.replica_id_in_sync_group) == 1
            nested = call(first, {f"key_{n}": items[n] for n in members[:: -1 if is_second else 1]})
            found = [nested[f"key_{n}"] for n in members]
        else:
            found = [call(first, items[members[0]])]
        results.update(zip(members, found, strict=True))
    return [results[n] for n in range(len(values))]


def by_value(got: Replicas, values: list[Choices]) -> list[Replicas]:
    """Turns each replica's list of results into each value's results on all replicas."""
    return [
        Replicas(densified(value, results[n]) for results in got) for n, value in enumerate(values)
    ]


def on_the_replicas(t: Trial, values: list[Choices], call: Call) -> list[Replicas]:
    """Returns each value's results, of a call that each replica makes with its own parts."""

    def step(mine: list[Value]) -> list[Value]:
        return [taken_apart(result) for result in by_place(t, values, mine, call)]

    return by_value(t.collect(lambda: launched(t, values, step)), values)


def _carried(t: Trial, values: list[Choices], items: list[Value]) -> list[Value]:
    """Passes per-replica values through the traced loop or branch that they have chosen."""

    def copied(some: Value) -> Value:
        return t.strategy.run(lambda mine: t.tf.nest.map_structure(t.tf.identity, mine), (some,))

    def turn(done: Value, some: Value) -> Value:
        return done + 1, copied(some)

    def chosen(way: str) -> dict[int, Value]:
        return {n: items[n] for n, value in enumerate(values) if value.get("carried_by") == way}

    results = dict(enumerate(items))
    if in_a_loop := chosen("a_loop"):
        results |= t.tf.while_loop(lambda done, _: done < 2, turn, (0, in_a_loop))[1]
    if in_a_branch := chosen("a_branch"):
        results |= t.tf.cond(t.tf.constant(True), lambda: copied(in_a_branch), lambda: in_a_branch)
    return list(results.values())


def across_the_replicas(t: Trial, values: list[Choices], call: Call) -> list[Replicas]:
    """Returns each value's results, of a call that is made once, with per-replica values."""

    def program() -> Value:
        results = by_place(t, values, _carried(t, values, launched(t, values, list)), call)
        return t.strategy.run(lambda mine: [taken_apart(each) for each in mine], (results,))

    return by_value(t.collect(program), values)
