"""The generated programs that pass values through `run`, `merge_call` and datasets."""

from __future__ import annotations

import numpy as np

from distcheck.conformance.checks.generated.choices import Choices, Compared, Program, table_of
from distcheck.conformance.checks.generated.values import (
    SHAPES,
    across_the_replicas,
    arrays,
    by_place,
    by_value,
    dense_arrays,
    numbers,
    on_the_replicas,
)
from distcheck.conformance.checks.support.feeding import from_function
from distcheck.conformance.checks.support.samples import COMMON, Array
from distcheck.conformance.suite.composites import my_composite, ragged, sparse, taken_apart
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.trial import Trial, Value


def _unchanged(t: Trial, values: list[Choices], got: list[Replicas]) -> list[Compared]:
    pairs = zip(values, got, strict=True)
    return [Compared(results, dense_arrays(value, t.replicas)) for value, results in pairs]


def run(t: Trial, values: list[Choices]) -> list[Compared]:
    def again(value: Choices, given: Value) -> Value:
        if value["passed_as"] == "keyword":
            return t.launch(lambda *, x: x, x=given)
        return t.launch(lambda x: x, given)

    return _unchanged(t, values, across_the_replicas(t, values, again))


def merge_call(t: Trial, values: list[Choices]) -> list[Compared]:
    def merged(value: Choices, mine: Value) -> Value:
        if value["passed_as"] == "keyword":
            return t.context.merge_call(lambda strategy, x: x, kwargs={"x": mine})
        return t.context.merge_call(lambda strategy, x: x, (mine,))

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


def dataset(t: Trial, values: list[Choices]) -> list[Compared]:
    """The values with the same batches are the columns of one dataset, beside the rows' numbers."""
    compared: dict[int, Compared] = {}
    for batches in dict.fromkeys(value["batches"] for value in values):
        columns = [value for value in values if value["batches"] == batches]
        found = _fed(t, columns, batches)
        compared.update(zip([value["number"] for value in columns], found, strict=True))
    return [compared[value["number"]] for value in values]


def _fed(t: Trial, values: list[Choices], batches: str) -> list[Compared]:
    batch = 2 * t.replicas + batches.startswith("indivisible")
    last = {"partial_last": t.replicas + 1, "last_of_one_row": 1, "last_step_for_one": 2}
    rows = batch + last.get(batches, batch)
    columns = [numbers(value, 0, (rows, *SHAPES[value["shape"]])) for value in values]
    nested = [_nested(value, column) for value, column in zip(values, columns, strict=True)]

    def data() -> Value:
        return t.tf.data.Dataset.from_tensor_slices((np.arange(rows), *nested))

    if batches == "last_step_for_one":  # The filter hides the dataset's length.
        distributed = from_function(t, lambda _: data().filter(lambda *_: True).batch(2))
    else:
        is_static = batches == "indivisible_and_static"
        distributed = t.strategy.experimental_distribute_dataset(data().batch(batch, is_static))
    steps = t.batches(distributed)
    compared = []
    for n, (value, column) in enumerate(zip(values, columns, strict=True), 1):
        got = []
        for step in steps:  # Which replica has which rows is the strategy's affair.
            order = np.argsort(np.concatenate([parts[0] for parts in step]))
            joined = np.concatenate([_leaf(value, parts[n]) for parts in step])
            got.append(joined[order] if len(joined) == len(order) else joined)
        compared.append(Compared(got, [column[at : at + batch] for at in range(0, rows, batch)]))
    return compared


def _nested(value: Choices, column: Array) -> Value:
    return {"alone": column, "in_a_tuple": (column,), "in_a_dict": {"key": column}}[
        value["nesting"]
    ]


def _leaf(value: Choices, nested: Value) -> Value:
    if value["nesting"] == "alone":
        return nested
    return nested[0 if value["nesting"] == "in_a_tuple" else "key"]


_PASSED = table_of(
    *("shape", "known", "numbers", "source", "kind", "indices", "rows", "place"),
    passed_as=("position", "keyword"),
)
RUN = Program(_PASSED, run, 8, 6)
MERGE_CALL = Program(_PASSED, merge_call, 16, 4)
COMPOSITE = Program(
    table_of(
        "rows",
        "place",
        numbers=("small", "precise", "equal", "zero_on_the_first"),
        kind=("ragged", "sparse"),
        through=("run", "merge_call"),
    ),
    composite,
    40,
    12,
    COMMON,
)
_COLUMNS = table_of("shape", "numbers", nesting=("alone", "in_a_tuple", "in_a_dict"))
_DTYPES = (*COMMON, "bool", "string", "uint8", "complex64")
_BATCHES = ("even", "partial_last", "last_of_one_row", "indivisible", "indivisible_and_static")
DATASET = Program({**_COLUMNS, "batches": _BATCHES}, dataset, 100, 2, _DTYPES)
DATASET_FUNCTION = Program({**_COLUMNS, "batches": ("last_step_for_one",)}, dataset, 20, 4, _DTYPES)
