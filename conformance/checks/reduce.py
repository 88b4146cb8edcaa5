"""`Strategy.reduce`, over replicas and along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from distcheck.adapters.subjects.capabilities import LOCAL_REPLICAS, SEVERAL_REPLICAS, TENSORFLOW
from distcheck.conformance.checks.support.combining import (
    OP_NAMES,
    SPARSE,
    expect_combined,
    expect_fresh_results,
    expect_input_unchanged,
    expect_op_name,
    expect_precise,
    expect_total,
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
    non_finite,
    truth,
    uneven,
)
from distcheck.conformance.checks.support.slices import expect_slices_combined
from distcheck.conformance.checks.support.structures import build, leaf_shape
from distcheck.conformance.suite.cases import EVERY_MODE, ONLY_EAGER, TRACED, WITH_GRAPH, check
from distcheck.conformance.suite.kinds import DENSE, kind_of
from distcheck.conformance.suite.sources import convention, documented, equivalence, tested
from distcheck.conformance.suite.trial import Trial, Value

NAMES = "Strategy.reduce, ReduceOp"
SOURCE = documented(NAMES)
ROWS = ("falling", "rising", "last_empty", "first_empty")


def reduce(t: Trial, op: Any, value: Value) -> Value:
    return t.strategy.reduce(op, value, axis=None)


def expect_along(t: Trial, op: str, values: list[Array], axis: Any) -> None:
    """The result is that of one array which holds all replicas' elements along `axis`."""
    axes = tuple(np.atleast_1d(axis) % values[0].ndim)
    kept = [size for i, size in enumerate(values[0].shape) if i not in axes]
    moved = [np.moveaxis(x, axes, range(len(axes))) for x in values]
    terms = [x.reshape(int(np.prod(x.shape[: len(axes)])), *kept) for x in moved]
    stated, bound = truth(op, np.concatenate(terms))
    symptoms = {}
    if op == "mean" and all(map(len, terms)):
        symptoms["the mean of the replicas' means"] = truth(op, [truth(op, x)[0] for x in terms])[0]
    got = t.evaluate(lambda: t.strategy.reduce(reduce_op(t, op), t.spread(values), axis))
    t.expect(got, stated, bound=bound, symptoms=symptoms)


def expect_along_any(t: Trial, op: str, values: list[Array], axis: int) -> None:
    """No documentation names a negative axis, so `reduce.negative_axis` alone insists on it."""
    if axis < 0:
        t.unless_refused(lambda: expect_along(t, op, values, axis))
    else:
        expect_along(t, op, values, axis)


@check(
    "reduce.sum",
    SOURCE,
    after=["reduce_to.sum"],
    modes=EVERY_MODE,
    also_generated=True,
    dtype=COMMON,
)
def reduce_sum(t: Trial, dtype: str) -> None:
    """With SUM, `reduce` without an axis gives the sum over all replicas, in its dtype."""
    expect_combined(t, reduce, "sum", marks(t.replicas, dtype))


@check(
    "reduce.mean", SOURCE, after=["reduce.sum"], modes=EVERY_MODE, also_generated=True, dtype=FLOATS
)
def reduce_mean(t: Trial, dtype: str) -> None:
    """With MEAN, `reduce` without an axis gives that sum divided by the replica count."""
    expect_combined(t, reduce, "mean", marks(t.replicas, dtype))


REDUCE = ["reduce.sum", "reduce.mean"]


@check("reduce.shape", SOURCE, after=REDUCE, also_generated=True, op=OPS, shape=SHAPES)
def reduce_shape(t: Trial, op: str, shape: str) -> None:
    """`reduce` keeps any shape: a scalar, or a size that the replicas do not divide."""
    expect_combined(t, reduce, op, distinct(t.replicas, dims(shape)))


@check("reduce.empty", SOURCE, after=["reduce.shape"], modes=ONLY_EAGER)
def reduce_empty(t: Trial) -> None:
    """`reduce` of tensors with no elements gives a tensor with none, of the same shape."""
    expect_combined(t, reduce, "sum", distinct(t.replicas, (0, 3)))


@check("reduce.large", SOURCE, after=["reduce.shape"], modes=ONLY_EAGER, op=OPS)
def reduce_large(t: Trial, op: str) -> None:
    """`reduce` combines every element of a tensor of several MiB."""
    expect_combined(t, reduce, op, distinct(t.replicas, (SEVERAL_MIB,)))


@check(
    "reduce.precision",
    equivalence(NAMES),
    after=REDUCE,
    also_generated=True,
    sample=(*DELICATE, *LONG),
)
def reduce_precision(t: Trial, sample: str) -> None:
    """`reduce` keeps the precision of the value's own dtype, and integers exact."""
    expect_precise(t, reduce, sample)


@check("reduce.non_finite", SOURCE, after=REDUCE, also_generated=True, op=OPS)
def reduce_non_finite(t: Trial, op: str) -> None:
    """In `reduce`, NaN and infinity reach the result, in their own element only."""
    expect_combined(t, reduce, op, non_finite(t.replicas))


@check("reduce.equal_values", SOURCE, after=REDUCE, modes=ONLY_EAGER, op=OPS)
def reduce_equal_values(t: Trial, op: str) -> None:
    """`reduce` counts every replica, also one whose value is zero or equals another's."""
    (value,) = distinct(1)
    expect_combined(t, reduce, op, [value] * t.replicas)
    expect_combined(t, reduce, op, [value * (r == 0) for r in range(t.replicas)])


@check("reduce.rare_dtypes", SOURCE, after=["reduce.sum"], modes=ONLY_EAGER, dtype=RARE)
def reduce_rare_dtypes(t: Trial, dtype: str) -> None:
    """`reduce` sums the other numeric dtypes exactly, or refuses them with an error."""
    t.unless_refused(lambda: expect_combined(t, reduce, "sum", marks(t.replicas, dtype)))


@check("reduce.sparse", SOURCE, after=REDUCE, also_generated=True, op=OPS, rows=SPARSE)
def reduce_sparse(t: Trial, op: str, rows: str) -> None:
    """`reduce` combines `IndexedSlices` like the dense tensors they stand for, or refuses them."""
    t.unless_refused(lambda: expect_slices_combined(t, reduce, op, rows))


@check("reduce.repeat", SOURCE, after=[*REDUCE, "run.repeat"], op=OPS)
def reduce_repeat(t: Trial, op: str) -> None:
    """Each call of `reduce` combines that call's values, and leaves them unchanged."""
    expect_fresh_results(t, reduce, op)
    expect_input_unchanged(t, reduce, op)


@check("reduce.op_name", convention(NAMES), after=REDUCE, modes=ONLY_EAGER, name=OP_NAMES)
def reduce_op_name(t: Trial, name: str) -> None:
    """`reduce` takes the name of a `ReduceOp` too, and an unknown name is a ValueError."""
    expect_op_name(t, reduce, name)


@check("reduce.tensor", SOURCE, after=REDUCE, op=OPS)
def tensor(t: Trial, op: str) -> None:
    """`reduce` returns an ordinary tensor, inside the scope as well as outside."""
    values = distinct(t.replicas)

    def combine() -> Value:
        with t.strategy.scope():
            total = reduce(t, reduce_op(t, op), t.spread(values))
        return t.tf.constant(kind_of(total)), total if kind_of(total) == DENSE else None

    (kind, total), (stated, bound) = t.evaluate(combine), truth(op, values)
    t.expect(kind, DENSE, "the kind of the result")
    if total is not None:
        t.expect(total, stated, f"the {op}", bound=bound)


@check(
    "reduce.axis",
    SOURCE,
    after=REDUCE,
    modes=EVERY_MODE,
    also_generated=True,
    op=OPS,
    axis=(0, 1, 2, -1, -2, -3),
)
def along_axis(t: Trial, op: str, axis: int) -> None:
    """With an axis, `reduce` combines the elements along it on all replicas together."""
    expect_along_any(t, op, distinct(t.replicas, (2, 3, 4)), axis)


AXIS = ["reduce.axis"]


@check("reduce.negative_axis", convention(NAMES), after=AXIS, op=OPS)
def negative_axis(t: Trial, op: str) -> None:
    """`reduce` takes a negative axis, which counts from the last."""
    expect_along(t, op, distinct(t.replicas, (2, 3)), -1)


@check(
    "reduce.uneven",
    SOURCE,
    after=AXIS,
    modes=WITH_GRAPH,
    also_generated=True,
    op=("mean", "sum"),
    rows=ROWS,
    axis=(0, 1, -1),
)
def uneven_rows(t: Trial, op: str, rows: str, axis: int) -> None:
    """Along an axis every row counts once, so MEAN divides by the rows of all replicas together."""
    values = uneven(t.replicas, rows, (2,) if axis else ())
    expect_along_any(t, op, [x.T for x in values], axis)


@check(
    "reduce.unknown_rows", SOURCE, after=["reduce.uneven"], needs={TENSORFLOW}, modes=TRACED, op=OPS
)
def unknown_rows(t: Trial, op: str) -> None:
    """The rows are counted at run time where a trace does not know how many there are."""
    tf = t.tf
    values = uneven(t.replicas, "falling")
    padded = [np.pad(x, (0, 3 - len(x))) for x in values]

    def step(lengths: Value) -> Value:
        return t.mine(padded)[: lengths[t.context.replica_id_in_sync_group]]

    total = tf.function(
        lambda lengths: t.strategy.reduce(reduce_op(t, op), t.strategy.run(step, (lengths,)), 0),
        autograph=False,
    )
    for lengths in ([len(x) for x in values], [1] * t.replicas):
        stated, bound = truth(
            op, np.concatenate([x[:n] for x, n in zip(values, lengths, strict=True)])
        )
        t.expect(
            t.fetch(total(tf.constant(lengths))), stated, f"the {op} of {lengths} rows", bound=bound
        )


@check(
    "reduce.axes",
    tested(NAMES, by="distribute_lib_test.py::testReduceMeanAxis"),
    after=AXIS,
    op=OPS,
    axes=("0+1", "0+2", "1+2", "0+1+2"),
)
def several_axes(t: Trial, op: str, axes: str) -> None:
    """A tuple of axes is reduced as a whole."""
    expect_along(
        t,
        op,
        uneven(t.replicas, "falling" if "0" in axes else "even", (3, 2)),
        tuple(map(int, axes.split("+"))),
    )


@check(
    "reduce.axis_values",
    equivalence(NAMES),
    after=AXIS,
    also_generated=True,
    op=OPS,
    sample=(*DELICATE, "non_finite"),
)
def axis_values(t: Trial, op: str, sample: str) -> None:
    """Along an axis too, `reduce` keeps the dtype's precision, NaN and infinity."""
    values = non_finite(t.replicas) if sample == "non_finite" else delicate(t.replicas, sample)
    rows = [np.stack([x, np.zeros_like(x), np.ones_like(x) * (x != 0)]) for x in values]
    if sample == "tiny":
        rows = [x[:2] for x in rows]
    expect_along(t, "sum" if sample.startswith("int") else op, rows, 0)


@check("reduce.no_rows", convention(NAMES), after=["reduce.uneven"], op=OPS)
def no_rows(t: Trial, op: str) -> None:
    """With no rows on any replica, the sum is zero and the mean is NaN."""
    values = distinct(t.replicas, (0, 2))
    got = t.evaluate(lambda: t.strategy.reduce(reduce_op(t, op), t.spread(values), 0))
    t.expect(got, np.full(2, 0 if op == "sum" else np.nan, "float32"))


@check(
    "reduce.integer_mean", convention(NAMES), after=AXIS, axis=(None, 0), dtype=("int32", "int64")
)
def integer_mean(t: Trial, axis: int | None, dtype: str) -> None:
    """The mean of integers is not rounded to an integer."""
    values = [np.array([r == 0], dtype) for r in range(t.replicas)]
    got = t.evaluate(lambda: t.strategy.reduce("MEAN", t.spread(values), axis))
    t.expect(np.ravel(got), [1 / t.replicas], "the mean", bound=float(np.finfo("float32").eps))


@check(
    "reduce.mean_range", equivalence(NAMES), after=AXIS, modes=ONLY_EAGER, beyond=("count", "sum")
)
def mean_range(t: Trial, beyond: str) -> None:
    """A mean stays right where the sum or row count is in range on each replica, but not on all."""
    if beyond == "sum":
        values = [np.array([40_000], "float16")] * t.replicas
        mean, bound = truth("mean", np.concatenate(values))
    else:
        values = [np.zeros(40_000, "float16") for _ in range(t.replicas)]
        values[0][0] = 4096
        mean = np.array(4096 / sum(map(len, values)), "float16")
        bound = 2 * float(np.spacing(mean))
    got = t.evaluate(lambda: t.strategy.reduce("MEAN", t.spread(values), 0))
    symptoms = {"overflow": np.float16("inf"), "zero": np.float16(0)}
    t.expect(got, mean, "the mean", bound=bound, symptoms=symptoms)


@check(
    "reduce.same_everywhere",
    convention(NAMES),
    after=REDUCE,
    modes=ONLY_EAGER,
    value=("tensor", "variable"),
)
def same_everywhere(t: Trial, value: str) -> None:
    """The mean of a value that all replicas share is that value."""
    (shared,) = distinct(1)
    given = t.variable(shared) if value == "variable" else t.tf.constant(shared)
    bound = truth("mean", [shared] * t.replicas)[1]
    t.expect(t.fetch(reduce(t, "MEAN", given)), shared, bound=bound)


@check(
    "reduce.unequal_shapes",
    SOURCE,
    after=REDUCE,
    needs={SEVERAL_REPLICAS, LOCAL_REPLICAS},
    modes=ONLY_EAGER,
)
def unequal_shapes(t: Trial) -> None:
    """Without an axis, values of different shapes are an error."""
    values = [np.ones(2 if r else 3, "float32") for r in range(t.replicas)]
    t.expect_raises(
        Exception,
        lambda: t.evaluate(lambda: reduce(t, "SUM", t.spread(values))),
        "shapes (3,) and (2,)",
    )
    expect_total(
        t,
        t.collect(lambda: reduce(t, "SUM", t.spread(marks(t.replicas)))),
        "sum",
        marks(t.replicas),
        "the next call",
    )


@check(
    "reduce.nested",
    equivalence(NAMES),
    after=[*REDUCE, "run.result_structure"],
    modes=ONLY_EAGER,
    op=OPS,
    structure=("dict", "tuple", "nested"),
)
def nested(t: Trial, op: str, structure: str) -> None:
    """`reduce` combines a nested structure leaf by leaf, or refuses it with an error."""
    parts = [distinct(t.replicas, leaf_shape(i), salt=i) for i in range(3)]
    stated = build(structure, lambda i: truth(op, parts[i])[0])
    bound = max(truth(op, part)[1] for part in parts)
    value = t.launch(lambda: build(structure, lambda i: t.mine(parts[i])))
    symptoms = {"replica 0's value alone": build(structure, lambda i: parts[i][0])}

    def claim() -> None:
        t.expect(
            t.fetch(reduce(t, reduce_op(t, op), value)), stated, bound=bound, symptoms=symptoms
        )

    t.unless_refused(claim)
