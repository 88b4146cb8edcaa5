"""`experimental_distribute_dataset`: global batches, split among the replicas."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from distcheck.adapters.subjects.capabilities import DATASETS, LOCAL_REPLICAS, TENSORFLOW
from distcheck.conformance.checks.support.arrangement import (
    expect_rows,
    needs_static_shapes,
    sorted_rows,
)
from distcheck.conformance.checks.support.feeding import distribute, expect_batches, numbered
from distcheck.conformance.checks.support.structures import build
from distcheck.conformance.suite.cases import ONLY_EAGER, TRACED, requiring
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.sources import convention, documented, equivalence
from distcheck.conformance.suite.trial import Trial, Value

check = requiring(DATASETS)

SOURCE = "Strategy.experimental_distribute_dataset"
GUIDE = f"{SOURCE}, the guide to distributed input"
ORDER = ["dataset.order"]
PARTIAL = ["dataset.partial_batch"]


def expect_even(t: Trial, steps: list[Replicas], share: int) -> None:
    sizes = [[len(part) for part in step] for step in steps]
    t.expect(sizes, [[share] * t.replicas] * len(steps), "rows on each replica, at each step")


@check("dataset.order", documented(GUIDE), after=["run.result"])
def order(t: Trial) -> None:
    """Each step splits the next global batch evenly among the replicas, with every row once."""
    rows, batch = numbered(8 * t.replicas), 2 * t.replicas
    steps = t.batches(distribute(t, rows, batch, drop_remainder=needs_static_shapes(t)))
    expect_rows(t, steps, rows, batch)
    expect_even(t, steps, 2)


@check(
    "dataset.partial_batch",
    documented(GUIDE),
    after=ORDER,
    also_generated=True,
    left=("one_row", "all_but_one", "one_each"),
)
def partial_batch(t: Trial, left: str) -> None:
    """A last, partial batch is delivered too, with nothing dropped, repeated or padded."""
    batch = 3 * t.replicas
    rows = numbered(batch + {"one_row": 1, "all_but_one": batch - 1, "one_each": t.replicas}[left])
    expect_rows(t, t.batches(distribute(t, rows, batch)), rows, batch)


@check(
    "dataset.replica_order",
    documented(GUIDE),
    after=PARTIAL,
    needs={LOCAL_REPLICAS},
    modes=ONLY_EAGER,  # Which also leaves out TPUs, on which no order is promised.
)
def replica_order(t: Trial) -> None:
    """On one worker, the replicas' parts, joined by replica id, have the order of the dataset."""
    batch, rows = 2 * t.replicas, numbered(6 * t.replicas - 1)[::-1]
    expect_batches(t, t.batches(distribute(t, rows, batch)), rows, batch, "the rows of each step")


@check(
    "dataset.split",
    documented(GUIDE),
    after=PARTIAL,
    modes=ONLY_EAGER,
    batch=("indivisible", "one_row"),
)
def uneven_split(t: Trial, batch: str) -> None:
    """A batch that the replicas do not divide stays whole: some get fewer rows, or none."""
    size = 1 if batch == "one_row" else 2 * t.replicas + 1
    rows = numbered(2 * size + 1)
    steps = t.batches(distribute(t, rows, size))
    expect_rows(t, steps, rows, size)
    most = max(len(part) for step in steps for part in step)
    t.expect(most, -(-size // t.replicas), "the most rows on one replica")


@check("dataset.short", documented(GUIDE), after=PARTIAL, modes=ONLY_EAGER, rows=(1, 0))
def short(t: Trial, rows: int) -> None:
    """A dataset with less than one batch gives one step, and an empty one gives none."""
    expect_rows(
        t, t.batches(distribute(t, numbered(rows), 2 * t.replicas)), numbered(rows), 2 * t.replicas
    )


@check("dataset.drop_remainder", documented(GUIDE), after=ORDER, modes=ONLY_EAGER)
def drop_remainder(t: Trial) -> None:
    """With `drop_remainder`, the full batches are delivered and the partial one is not."""
    batch = 2 * t.replicas
    rows = numbered(3 * batch - 1)
    steps = t.batches(distribute(t, rows, batch, drop_remainder=True))
    expect_rows(t, steps, rows[: 2 * batch], batch)
    expect_even(t, steps, 2)


@check(
    "dataset.structure",
    documented(SOURCE),
    after=PARTIAL,
    structure=("tuple", "dict"),
    modes=ONLY_EAGER,
)
def structured(t: Trial, structure: str) -> None:
    """Features and labels keep their structure, dtypes and shapes, and stay in the same rows."""
    batch, rows = 2 * t.replicas, numbered(2 * t.replicas + 1)
    columns = [np.outer(rows, [1, 1 / 3]), rows + 2**53, (rows % 2).astype("float32")]
    table = build(structure, columns.__getitem__)
    expect_rows(t, t.batches(distribute(t, table, batch)), table, batch)


@check(
    "dataset.twice",
    documented("DistributedDataset, the guide to distributed input"),
    after=PARTIAL,
    modes=ONLY_EAGER,
)
def twice(t: Trial) -> None:
    """Each `for` loop over a distributed dataset starts at its beginning, and ends at its end."""
    batch, rows = 2 * t.replicas, numbered(4 * t.replicas + 1)
    dataset = distribute(t, rows, batch)
    for label in ("the first pass", "the second pass", "the third pass"):
        steps = [t.unpack(element) for element in itertools.islice(dataset, 10)]
        expect_rows(t, steps, rows, batch, label)


@check(
    "dataset.iterators",
    convention("DistributedDataset, DistributedIterator.get_next"),
    after=["dataset.twice"],
    modes=ONLY_EAGER,
)
def iterators(t: Trial) -> None:
    """Two iterators over one dataset advance independently, also if one is left unfinished."""
    batch, rows = 2 * t.replicas, numbered(6 * t.replicas)
    dataset = distribute(t, rows, batch)
    first = iter(dataset)
    got = [t.unpack(next(first))]
    second = iter(dataset)
    got += [t.unpack(next(second)), t.unpack(first.get_next()), t.unpack(next(iter(second)))]
    a, b = rows[:batch], rows[batch : 2 * batch]
    expect_rows(t, got, np.r_[a, a, b, b], batch, "each iterator in turn")


@check("dataset.end", documented("DistributedIterator.get_next, DistributedIterator"), after=ORDER)
def end(t: Trial) -> None:
    """At the end, `get_next` raises OutOfRangeError and eager `next` StopIteration, every time."""
    iterator = iter(distribute(t, numbered(t.replicas), t.replicas))
    advance = t.compile(iterator.get_next)
    advance()
    for label in ("get_next", "get_next again"):
        t.expect_raises(t.tf.errors.OutOfRangeError, advance, label)
    t.expect_raises(StopIteration, lambda: next(iterator), "next")


@check("dataset.optional", documented("DistributedIterator.get_next_as_optional"), after=PARTIAL)
def optional(t: Trial) -> None:
    """`get_next_as_optional` has a value for every batch, a partial one too, and then none."""
    batch, rows = 2 * t.replicas, numbered(4 * t.replicas + 1)
    iterator = iter(distribute(t, rows, batch))

    def advance() -> Value:
        found = iterator.get_next_as_optional()
        return found.has_value(), found.get_value()

    take, ask = t.compile(advance), t.compile(lambda: iterator.get_next_as_optional().has_value())
    steps = [take() for _ in range(3)]
    expect_rows(t, [Replicas(part for _, part in step) for step in steps], rows, batch)
    flags = [step[0][0] for step in steps] + [ask()[0], ask()[0]]
    t.expect(flags, [True, True, True, False, False], "has_value at each call")


@check("dataset.endless", documented(GUIDE), after=PARTIAL, modes=ONLY_EAGER)
def endless(t: Trial) -> None:
    """A repeated dataset goes on across its epochs, partial batches included."""
    batch, rows = 2 * t.replicas, numbered(2 * t.replicas + 1)
    dataset = t.tf.data.Dataset.from_tensor_slices(rows).batch(batch).repeat()
    iterator = iter(t.strategy.experimental_distribute_dataset(dataset))
    got = [sorted_rows(t, t.unpack(next(iterator))) for _ in range(40)]
    t.expect(got, [np.sort(rows[:batch]), rows[batch:]] * 20, "the sorted rows of each step")


@check(
    "dataset.element_spec",
    documented("DistributedDataset.element_spec, DistributedIterator.element_spec"),
    after=PARTIAL,
    modes=ONLY_EAGER,
)
def element_spec(t: Trial) -> None:
    """`element_spec` describes every element, a partial one too, and no other dtype or shape."""
    rows = np.outer(numbered(2 * t.replicas + 1), [1, 2, 3]).astype("float32")
    dataset = distribute(t, {"x": rows}, 2 * t.replicas)
    iterator = iter(dataset)
    elements = [element["x"] for element in iterator]
    others = [t.spread([x] * t.replicas) for x in (rows[:1].astype("int32"), rows[:1, :2])]
    for name, spec in [("dataset", dataset.element_spec), ("iterator", iterator.element_spec)]:
        fits = [spec["x"].is_compatible_with(x) for x in elements + others]
        label = f"the {name}'s spec fits: a full batch, a partial one, other dtype, other shape"
        t.expect(fits, [True, True, False, False], label)


@check(
    "dataset.signature",
    documented("DistributedDataset.element_spec"),
    after=["dataset.element_spec"],
    needs={TENSORFLOW},
    modes=TRACED,
)
def signature(t: Trial) -> None:
    """`element_spec` serves as the input signature of one function for all batches."""
    batch, rows = 2 * t.replicas, numbered(4 * t.replicas + 1)
    dataset = distribute(t, rows, batch)
    double = t.tf.function(
        lambda x: t.strategy.run(lambda y: y * 2, (x,)), [dataset.element_spec], autograph=False
    )
    expect_rows(t, [t.unpack(double(element)) for element in dataset], rows * 2, batch)


@check(
    "dataset.loop",
    convention("DistributedDataset.reduce, DistributedDataset"),
    after=[*PARTIAL, "reduce.uneven"],
    modes=TRACED,
)
def loop(t: Trial) -> None:
    """A loop over the dataset inside a `tf.function` sees every row once.

    Several workers may refuse it: the documentation says that they do not support it.
    """
    rows = numbered(4 * t.replicas + 1)
    dataset = distribute(t, rows, 2 * t.replicas)

    def add(total: Value, element: Value) -> Value:
        return total * 2 + t.strategy.reduce(
            "SUM", t.strategy.run(t.tf.reduce_sum, (element,)), None
        )

    def claim() -> None:
        got = t.evaluate(lambda: dataset.reduce(t.tf.constant(0, "int64"), add))
        stated = 4 * rows[: 2 * t.replicas].sum() + 2 * rows[2 * t.replicas : -1].sum() + rows[-1]
        t.expect(got, stated, "the sums of the three steps, weighted 4, 2 and 1")

    if t.workers > 1:
        t.unless_refused(claim)
    else:
        claim()


@check("dataset.options", documented(f"InputOptions, {SOURCE}"), after=PARTIAL, modes=ONLY_EAGER)
def options(t: Trial) -> None:
    """Options for prefetching change no row."""
    batch, rows = 2 * t.replicas, numbered(4 * t.replicas + 1)
    chosen = t.tf.distribute.InputOptions(
        experimental_fetch_to_device=False, experimental_per_replica_buffer_size=3
    )
    dataset = t.tf.data.Dataset.from_tensor_slices(rows).batch(batch)
    expect_rows(
        t, t.batches(t.strategy.experimental_distribute_dataset(dataset, chosen)), rows, batch
    )


@check(
    "dataset.composite",
    equivalence(SOURCE),
    after=PARTIAL,
    needs={TENSORFLOW},
    modes=ONLY_EAGER,
    kind=("ragged_strings", "ragged", "sparse", "sparse_full", "strings"),
)
def composite(t: Trial, kind: str) -> None:
    """Strings, ragged tensors and sparse tensors are split by row like any other."""
    tf = t.tf
    rows: list[Any] = [[i + 1] * (i % 3) for i in range(2 * t.replicas + (kind != "sparse_full"))]
    kind = kind.removesuffix("_full")  # Otherwise the last step leaves replicas without rows.
    if "strings" in kind:
        rows = [[str(x).encode() for x in row] for row in rows]
    if kind in ("sparse", "strings"):
        rows = [(row + [0 if kind == "sparse" else b""] * 2)[:2] for row in rows]
    make = {"sparse": tf.sparse.from_dense, "strings": tf.constant}.get(kind, tf.ragged.constant)

    def as_lists(part: Value) -> Any:
        if "ragged" in kind:
            return part.to_list()
        return (tf.sparse.to_dense(part) if kind == "sparse" else part).numpy().tolist()

    steps = []
    for element in distribute(t, make(rows), 2 * t.replicas):
        mine = [as_lists(part) for part in t.parts(element)]
        steps.append(Replicas(part for worker in t.exchange(mine) for part in worker))
    got = [sorted(row for part in step for row in part) for step in steps]
    stated = [sorted(rows[i : i + 2 * t.replicas]) for i in range(0, len(rows), 2 * t.replicas)]
    t.expect(got, stated, "the sorted rows of each step")
    expect_even(t, steps[:1], 2)


@check(
    "dataset.shuffled",
    convention(SOURCE),
    after=["dataset.twice"],
    needs={TENSORFLOW, LOCAL_REPLICAS},
    modes=ONLY_EAGER,
)
def shuffled(t: Trial) -> None:
    """A shuffled dataset still gives every row once in each epoch, and in a new order."""
    rows = numbered(40)
    source = t.tf.data.Dataset.from_tensor_slices(rows).shuffle(len(rows)).batch(5 * t.replicas)
    dataset = t.strategy.experimental_distribute_dataset(source)
    epochs = [
        np.concatenate([np.concatenate(step) for step in t.batches(dataset)]) for _ in range(2)
    ]
    t.expect(
        [np.sort(epoch) for epoch in epochs], [np.sort(rows)] * 2, "the sorted rows of each epoch"
    )
    t.expect(np.array_equal(epochs[0], epochs[1]), False, "both epochs have one order")
