"""`extended.reduce_to` and `batch_reduce_to`, on which the other reductions are built."""

from __future__ import annotations

from typing import Any

import numpy as np

from distcheck.adapters.subjects.capabilities import LOCAL_REPLICAS, MERGE_CALL, SEVERAL_REPLICAS
from distcheck.conformance.checks.support.combining import (
    OP_NAMES,
    SPARSE,
    expect_combined,
    expect_fresh_results,
    expect_input_unchanged,
    expect_op_name,
    expect_precise,
    expect_total,
    expect_totals,
    my_slices,
    reduce_op,
)
from distcheck.conformance.checks.support.samples import (
    COMMON,
    DELICATE,
    FLOATS,
    LONG,
    OPS,
    RARE,
    SEVERAL_MIB,
    SHAPES,
    Array,
    delicate,
    dims,
    distinct,
    marks,
    mixed,
    non_finite,
)
from distcheck.conformance.checks.support.slices import (
    as_dense,
    expect_slices_combined,
    expect_slices_total,
)
from distcheck.conformance.checks.support.structures import leaf_shape
from distcheck.conformance.suite.cases import EVERY_MODE, ONLY_EAGER, WITH_GRAPH, check
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.sources import convention, documented, equivalence
from distcheck.conformance.suite.trial import Trial, Value

SINGLE, BATCH = "StrategyExtended.reduce_to", "StrategyExtended.batch_reduce_to"
SOURCE, BATCH_SOURCE = documented(SINGLE), documented(BATCH)


def reduce_to(t: Trial, op: Any, value: Value) -> Value:
    return t.strategy.extended.reduce_to(op, value, destinations=value)


def batch_reduce_to(t: Trial, op: Any, value: Value) -> Value:
    (total,) = t.strategy.extended.batch_reduce_to(op, [(value, value)])
    return total


@check(
    "reduce_to.sum", SOURCE, after=["run.args"], modes=WITH_GRAPH, also_generated=True, dtype=COMMON
)
def reduce_to_sum(t: Trial, dtype: str) -> None:
    """With SUM, `reduce_to` gives each destination the sum over all replicas, in its dtype."""
    expect_combined(t, reduce_to, "sum", marks(t.replicas, dtype))


@check(
    "reduce_to.mean",
    SOURCE,
    after=["reduce_to.sum"],
    modes=WITH_GRAPH,
    also_generated=True,
    dtype=FLOATS,
)
def reduce_to_mean(t: Trial, dtype: str) -> None:
    """With MEAN, `reduce_to` gives each destination that sum divided by the replica count."""
    expect_combined(t, reduce_to, "mean", marks(t.replicas, dtype))


REDUCE_TO = ["reduce_to.sum", "reduce_to.mean"]


@check("reduce_to.shape", SOURCE, after=REDUCE_TO, also_generated=True, op=OPS, shape=SHAPES)
def reduce_to_shape(t: Trial, op: str, shape: str) -> None:
    """`reduce_to` keeps any shape: a scalar, or a size that the replicas do not divide."""
    expect_combined(t, reduce_to, op, distinct(t.replicas, dims(shape)))


@check("reduce_to.empty", SOURCE, after=["reduce_to.shape"], modes=ONLY_EAGER)
def reduce_to_empty(t: Trial) -> None:
    """`reduce_to` of tensors with no elements gives a tensor with none, of the same shape."""
    expect_combined(t, reduce_to, "sum", distinct(t.replicas, (0, 3)))


@check("reduce_to.large", SOURCE, after=["reduce_to.shape"], modes=ONLY_EAGER, op=OPS)
def reduce_to_large(t: Trial, op: str) -> None:
    """`reduce_to` combines every element of a tensor of several MiB."""
    expect_combined(t, reduce_to, op, distinct(t.replicas, (SEVERAL_MIB,)))


@check(
    "reduce_to.precision",
    equivalence(SINGLE),
    after=REDUCE_TO,
    also_generated=True,
    sample=(*DELICATE, *LONG),
)
def reduce_to_precision(t: Trial, sample: str) -> None:
    """`reduce_to` keeps the precision of the value's own dtype, and integers exact."""
    expect_precise(t, reduce_to, sample)


@check("reduce_to.non_finite", SOURCE, after=REDUCE_TO, also_generated=True, op=OPS)
def reduce_to_non_finite(t: Trial, op: str) -> None:
    """In `reduce_to`, NaN and infinity reach the result, in their own element only."""
    expect_combined(t, reduce_to, op, non_finite(t.replicas))


@check("reduce_to.equal_values", SOURCE, after=REDUCE_TO, modes=ONLY_EAGER, op=OPS)
def reduce_to_equal_values(t: Trial, op: str) -> None:
    """`reduce_to` counts every replica, also one whose value is zero or equals another's."""
    (value,) = distinct(1)
    expect_combined(t, reduce_to, op, [value] * t.replicas)
    expect_combined(t, reduce_to, op, [value * (r == 0) for r in range(t.replicas)])


@check("reduce_to.rare_dtypes", SOURCE, after=["reduce_to.sum"], modes=ONLY_EAGER, dtype=RARE)
def reduce_to_rare_dtypes(t: Trial, dtype: str) -> None:
    """`reduce_to` sums the other numeric dtypes exactly, or refuses them with an error."""
    t.unless_refused(lambda: expect_combined(t, reduce_to, "sum", marks(t.replicas, dtype)))


@check("reduce_to.sparse", SOURCE, after=REDUCE_TO, also_generated=True, op=OPS, rows=SPARSE)
def reduce_to_sparse(t: Trial, op: str, rows: str) -> None:
    """`reduce_to` combines `IndexedSlices` like the dense tensors that they stand for."""
    expect_slices_combined(t, reduce_to, op, rows)


@check("reduce_to.repeat", SOURCE, after=[*REDUCE_TO, "run.repeat"], op=OPS)
def reduce_to_repeat(t: Trial, op: str) -> None:
    """Each call of `reduce_to` combines that call's values, and leaves them unchanged."""
    expect_fresh_results(t, reduce_to, op)
    expect_input_unchanged(t, reduce_to, op)


@check("reduce_to.op_name", convention(SINGLE), after=REDUCE_TO, modes=ONLY_EAGER, name=OP_NAMES)
def reduce_to_op_name(t: Trial, name: str) -> None:
    """`reduce_to` takes the name of a `ReduceOp` too, and an unknown name is a ValueError."""
    expect_op_name(t, reduce_to, name)


@check(
    "reduce_to.destinations", SOURCE, after=REDUCE_TO, op=OPS, to=("variable", "device", "tensor")
)
def destinations(t: Trial, op: str, to: str) -> None:
    """The destination may be a variable, a device or a tensor. It is neither added nor changed."""
    values, start = distinct(t.replicas), np.full(3, 50, "float32")
    variable = t.variable(start)

    def combine() -> Value:
        tensor = t.parts(t.spread([start] * t.replicas))[0]
        target = {"variable": variable, "device": "/cpu:0", "tensor": tensor}[to]
        return t.strategy.extended.reduce_to(reduce_op(t, op), t.spread(values), target)

    expect_total(t, t.collect(combine), op, values, "the result")
    t.expect_on_each_replica(t.copies(variable), start, "the variable")


@check(
    "reduce_to.in_merge_call",
    SOURCE,
    after=[*REDUCE_TO, "merge_call.result"],
    needs={MERGE_CALL},
    modes=EVERY_MODE,
    op=OPS,
)
def in_merge_call(t: Trial, op: str) -> None:
    """What `reduce_to` gives in a merge function reaches every replica."""
    values = distinct(t.replicas)

    def merge(_: Any, value: Value) -> Value:
        return reduce_to(t, reduce_op(t, op), value)

    expect_total(t, t.run(lambda: t.context.merge_call(merge, (t.mine(values),)) + 0), op, values)


@check(
    "reduce_to.options",
    documented(f"{SINGLE}, experimental.CommunicationOptions"),
    after=REDUCE_TO,
    modes=ONLY_EAGER,
    op=OPS,
)
def options(t: Trial, op: str) -> None:
    """`CommunicationOptions` change no result of `reduce_to`."""
    chosen = t.tf.distribute.experimental.CommunicationOptions(bytes_per_pack=8)
    expect_combined(
        t,
        lambda t, op, x: t.strategy.extended.reduce_to(op, x, x, chosen),
        op,
        distinct(t.replicas),
    )


@check(
    "batch_reduce_to.sum",
    BATCH_SOURCE,
    after=["reduce_to.sum"],
    modes=WITH_GRAPH,
    also_generated=True,
    dtype=COMMON,
)
def batch_reduce_to_sum(t: Trial, dtype: str) -> None:
    """With SUM, `batch_reduce_to` gives each destination the sum over all replicas."""
    expect_combined(t, batch_reduce_to, "sum", marks(t.replicas, dtype))


@check(
    "batch_reduce_to.mean",
    BATCH_SOURCE,
    after=["batch_reduce_to.sum"],
    modes=WITH_GRAPH,
    also_generated=True,
    dtype=FLOATS,
)
def batch_reduce_to_mean(t: Trial, dtype: str) -> None:
    """With MEAN, `batch_reduce_to` gives that sum divided by the replica count."""
    expect_combined(t, batch_reduce_to, "mean", marks(t.replicas, dtype))


BATCH_REDUCE_TO = ["batch_reduce_to.sum", "batch_reduce_to.mean"]


@check(
    "batch_reduce_to.shape",
    BATCH_SOURCE,
    after=BATCH_REDUCE_TO,
    also_generated=True,
    op=OPS,
    shape=SHAPES,
)
def batch_reduce_to_shape(t: Trial, op: str, shape: str) -> None:
    """`batch_reduce_to` keeps any shape: a scalar, or a size that the replicas do not divide."""
    expect_combined(t, batch_reduce_to, op, distinct(t.replicas, dims(shape)))


@check("batch_reduce_to.empty", BATCH_SOURCE, after=["batch_reduce_to.shape"], modes=ONLY_EAGER)
def batch_reduce_to_empty(t: Trial) -> None:
    """`batch_reduce_to` of tensors with no elements gives a tensor with none, of the same shape."""
    expect_combined(t, batch_reduce_to, "sum", distinct(t.replicas, (0, 3)))


@check(
    "batch_reduce_to.large", BATCH_SOURCE, after=["batch_reduce_to.shape"], modes=ONLY_EAGER, op=OPS
)
def batch_reduce_to_large(t: Trial, op: str) -> None:
    """`batch_reduce_to` combines every element of a tensor of several MiB."""
    expect_combined(t, batch_reduce_to, op, distinct(t.replicas, (SEVERAL_MIB,)))


@check(
    "batch_reduce_to.precision",
    equivalence(BATCH),
    after=BATCH_REDUCE_TO,
    also_generated=True,
    sample=(*DELICATE, *LONG),
)
def batch_reduce_to_precision(t: Trial, sample: str) -> None:
    """`batch_reduce_to` keeps the precision of the value's own dtype, and integers exact."""
    expect_precise(t, batch_reduce_to, sample)


@check(
    "batch_reduce_to.non_finite", BATCH_SOURCE, after=BATCH_REDUCE_TO, also_generated=True, op=OPS
)
def batch_reduce_to_non_finite(t: Trial, op: str) -> None:
    """In `batch_reduce_to`, NaN and infinity reach the result, in their own element only."""
    expect_combined(t, batch_reduce_to, op, non_finite(t.replicas))


@check(
    "batch_reduce_to.equal_values", BATCH_SOURCE, after=BATCH_REDUCE_TO, modes=ONLY_EAGER, op=OPS
)
def batch_reduce_to_equal_values(t: Trial, op: str) -> None:
    """`batch_reduce_to` counts every replica, also one whose value is zero or equals another's."""
    (value,) = distinct(1)
    expect_combined(t, batch_reduce_to, op, [value] * t.replicas)
    expect_combined(t, batch_reduce_to, op, [value * (r == 0) for r in range(t.replicas)])


@check(
    "batch_reduce_to.rare_dtypes",
    BATCH_SOURCE,
    after=["batch_reduce_to.sum"],
    modes=ONLY_EAGER,
    dtype=RARE,
)
def batch_reduce_to_rare_dtypes(t: Trial, dtype: str) -> None:
    """`batch_reduce_to` sums the other numeric dtypes exactly, or refuses them with an error."""
    t.unless_refused(lambda: expect_combined(t, batch_reduce_to, "sum", marks(t.replicas, dtype)))


@check(
    "batch_reduce_to.sparse",
    BATCH_SOURCE,
    after=BATCH_REDUCE_TO,
    also_generated=True,
    op=OPS,
    rows=SPARSE,
)
def batch_reduce_to_sparse(t: Trial, op: str, rows: str) -> None:
    """`batch_reduce_to` combines `IndexedSlices` like the dense tensors that they stand for."""
    expect_slices_combined(t, batch_reduce_to, op, rows)


@check("batch_reduce_to.repeat", BATCH_SOURCE, after=[*BATCH_REDUCE_TO, "run.repeat"], op=OPS)
def batch_reduce_to_repeat(t: Trial, op: str) -> None:
    """Each call of `batch_reduce_to` combines that call's values, and leaves them unchanged."""
    expect_fresh_results(t, batch_reduce_to, op)
    expect_input_unchanged(t, batch_reduce_to, op)


@check(
    "batch_reduce_to.op_name",
    convention(BATCH),
    after=BATCH_REDUCE_TO,
    modes=ONLY_EAGER,
    name=OP_NAMES,
)
def batch_reduce_to_op_name(t: Trial, name: str) -> None:
    """`batch_reduce_to` takes the name of a `ReduceOp` too, and an unknown name is a ValueError."""
    expect_op_name(t, batch_reduce_to, name)


def expect_batch(t: Trial, op: str, batch: list[list[Array]], pack: int | None = None) -> None:
    options = t.tf.distribute.experimental.CommunicationOptions
    extra = {} if pack is None else {"options": options(bytes_per_pack=pack)}

    def combine() -> Value:
        values = t.strategy.run(lambda: [t.mine(values) for values in batch])
        pairs = [(value, value) for value in values]
        return list(t.strategy.extended.batch_reduce_to(reduce_op(t, op), pairs, **extra))

    expect_totals(t, t.collect(combine), op, batch)


@check(
    "batch_reduce_to.order",
    BATCH_SOURCE,
    after=[*BATCH_REDUCE_TO, "run.result_structure"],
    op=OPS,
    count=(3, 2, 7, 35),
)
def order(t: Trial, op: str, count: int) -> None:
    """`batch_reduce_to` returns one result for each pair, in the order of the pairs."""
    count = count if t.mode == "eager" else min(count, 9)
    expect_batch(t, op, [distinct(t.replicas, leaf_shape(i), salt=i) for i in range(count)])


@check(
    "batch_reduce_to.integers",
    BATCH_SOURCE,
    after=["batch_reduce_to.order"],
    modes=ONLY_EAGER,
    dtype=("int64", "int32"),
)
def integers(t: Trial, dtype: str) -> None:
    """A batch may hold several integer values."""
    expect_batch(t, "sum", [delicate(t.replicas, dtype), marks(t.replicas, dtype)])


@check(
    "batch_reduce_to.packs",
    documented(f"{BATCH}, experimental.CommunicationOptions"),
    after=["batch_reduce_to.order"],
    also_generated=True,
    op=OPS,
    pack=(16, 1, 1000),
)
def packs(t: Trial, op: str, pack: int) -> None:
    """`bytes_per_pack` changes no result of `batch_reduce_to`."""
    expect_batch(t, op, [distinct(t.replicas, leaf_shape(i), salt=i) for i in range(5)], pack)


@check(
    "batch_reduce_to.mixed_dtypes",
    BATCH_SOURCE,
    after=["batch_reduce_to.order"],
    modes=ONLY_EAGER,
    first=("float32", "float64"),
    second=("int64", "float64", "float16"),
)
def mixed_dtypes(t: Trial, first: str, second: str) -> None:
    """Values of different dtypes in one batch keep their own, or are refused with an error."""
    t.unless_refused(lambda: expect_batch(t, "sum", mixed(t.replicas, first, second)))


@check(
    "batch_reduce_to.dense_and_sparse",
    BATCH_SOURCE,
    after=["batch_reduce_to.order", "batch_reduce_to.sparse"],
    also_generated=True,
    op=OPS,
)
def dense_and_sparse(t: Trial, op: str) -> None:
    """Dense and sparse values in one batch come back in the order in which they were given."""
    before, behind = distinct(t.replicas), distinct(t.replicas, salt=1)

    def combine() -> Value:
        values = t.strategy.run(lambda: [t.mine(before), my_slices(t, "repeated"), t.mine(behind)])
        totals = t.strategy.extended.batch_reduce_to(reduce_op(t, op), [(x, x) for x in values])
        return t.strategy.run(lambda a, b, c: [a, as_dense(t, b), c], tuple(totals))

    got = t.collect(combine)
    expect_slices_total(t, Replicas(part[1] for part in got), op, "repeated")
    expect_totals(t, Replicas(part[::2] for part in got), op, [before, behind])


@check(
    "cross_device_ops.reduce",
    documented("CrossDeviceOps.reduce, CrossDeviceOps.batch_reduce, ReductionToOneDevice"),
    after=["run.args"],
    needs={SEVERAL_REPLICAS, LOCAL_REPLICAS},
    op=OPS,
    method=("reduce", "batch_reduce"),
)
def cross_device_reduce(t: Trial, op: str, method: str) -> None:
    """A `CrossDeviceOps` can reduce the strategy's per-replica values."""
    ops = t.tf.distribute.ReductionToOneDevice()

    def route(t: Trial, op: Any, x: Value) -> Value:
        return ops.reduce(op, x, x) if method == "reduce" else ops.batch_reduce(op, [(x, x)])[0]

    expect_combined(t, route, op, marks(t.replicas))


@check(
    "cross_device_ops.broadcast",
    documented("CrossDeviceOps.broadcast"),
    after=["run.args"],
    needs={SEVERAL_REPLICAS, LOCAL_REPLICAS},
)
def broadcast(t: Trial) -> None:
    """A `CrossDeviceOps` can broadcast a tensor to wherever a per-replica value is."""
    ops, (value,) = t.tf.distribute.ReductionToOneDevice(), distinct(1)
    got = t.collect(lambda: ops.broadcast(t.tf.constant(value), t.spread(marks(t.replicas))))
    t.expect_on_each_replica(got, value)
