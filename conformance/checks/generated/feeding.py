"""The generated programs that distribute datasets."""

from __future__ import annotations

import numpy as np

from distcheck.conformance.checks.generated.choices import Choices, Compared, Program, table_of
from distcheck.conformance.checks.generated.values import SHAPES, numbers
from distcheck.conformance.checks.support.feeding import from_function, numbered
from distcheck.conformance.checks.support.samples import COMMON, Array
from distcheck.conformance.suite.trial import Trial, Value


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


def _pipeline(t: Trial, value: Choices, size: int) -> Value:
    """Two steps' rows, in batches of `size`. Where that is allowed, the last lacks a row."""
    tf, how = t.tf, value["batched_by"]
    count = 4 * t.replicas - (how != "batch_without_remainder")
    rows = tf.data.Dataset.from_tensor_slices(
        numbered(2 * count).reshape(count, 2).astype(value["dtype"])
    )
    if how == "padded_batch":
        batches = rows.padded_batch(size, [3])
    elif how == "windows":
        batches = rows.window(size).flat_map(lambda window: window.batch(size))
    else:
        batches = rows.batch(size, drop_remainder=how == "batch_without_remainder")

    def of_the_whole_batch(x: Value) -> Value:
        return tf.reshape(tf.cumsum(x), [x.shape[0] or -1, x.shape[1]])

    if value["then"] == "a_map":
        return batches.map(of_the_whole_batch)
    if value["then"] == "unknown_shapes":
        return batches.map(lambda x: tf.compat.v1.placeholder_with_default(x, None))
    if value["then"] == "others":
        return batches.take(1).concatenate(batches.skip(1)).cache().prefetch(1)
    return batches


def _like_without_a_strategy(t: Trial, distributed: Value, plain: Value, at_once: int) -> Compared:
    """Each step must have the rows of the next `at_once` batches, on whichever replicas."""
    batches = list(plain.as_numpy_iterator())
    stated = [batches[at : at + at_once] for at in range(0, len(batches), at_once)]

    def in_order(parts: list[Array]) -> Array:
        rows = np.concatenate(parts)
        return rows[np.lexsort(rows.T)]

    return Compared(list(map(in_order, t.batches(distributed))), list(map(in_order, stated)))


def pipeline(t: Trial, values: list[Choices]) -> list[Compared]:
    datasets = [_pipeline(t, value, 2 * t.replicas) for value in values]
    distribute = t.strategy.experimental_distribute_dataset
    return [_like_without_a_strategy(t, distribute(each), each, 1) for each in datasets]


def pipeline_from_function(t: Trial, values: list[Choices]) -> list[Compared]:
    def compared(value: Choices) -> Compared:
        distributed = from_function(t, lambda _: _pipeline(t, value, 2))
        return _like_without_a_strategy(t, distributed, _pipeline(t, value, 2), t.replicas)

    return list(map(compared, values))


_COLUMNS = table_of("shape", "numbers", nesting=("alone", "in_a_tuple", "in_a_dict"))
_DTYPES = (*COMMON, "bool", "string", "uint8", "complex64")
_BATCHES = ("even", "partial_last", "last_of_one_row", "indivisible", "indivisible_and_static")
DATASET = Program(
    {**_COLUMNS, "batches": _BATCHES}, dataset, eager_count=100, traced_count=2, dtypes=_DTYPES
)
DATASET_FUNCTION = Program(
    {**_COLUMNS, "batches": ("last_step_for_one",)},
    dataset,
    eager_count=20,
    traced_count=4,
    dtypes=_DTYPES,
)
_STAGES = {
    "batched_by": ("batch", "batch_without_remainder", "padded_batch", "windows"),
    "then": ("nothing", "a_map", "unknown_shapes", "others"),
}
PIPELINE = Program(_STAGES, pipeline, eager_count=16, traced_count=0, dtypes=("float32",))
PIPELINE_FUNCTION = Program(
    _STAGES, pipeline_from_function, eager_count=4, traced_count=0, dtypes=("float32",)
)
