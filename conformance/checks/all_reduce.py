"""`ReplicaContext.all_reduce`."""

from __future__ import annotations

from typing import Any

import numpy as np

from distcheck.adapters.subjects.capabilities import (
    ALL_REDUCE,
    FUNCTION,
    GRAPH,
    INNER_FUNCTION,
    LOCAL_REPLICAS,
    SEVERAL_REPLICAS,
)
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
    delicate,
    dims,
    distinct,
    marks,
    mixed,
    non_finite,
    truth,
)
from distcheck.conformance.checks.support.slices import (
    as_dense,
    expect_slices_combined,
    expect_slices_total,
)
from distcheck.conformance.checks.support.structures import STRUCTURES, build, leaf_shape
from distcheck.conformance.suite.cases import EVERY_MODE, NOT_XLA, ONLY_EAGER, WITH_INNER, check
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.kinds import SLICES, kind_of
from distcheck.conformance.suite.sources import convention, documented, equivalence, tested
from distcheck.conformance.suite.trial import Trial, Value

NAME = "ReplicaContext.all_reduce"
SOURCE = documented(NAME)
NEEDS = {ALL_REDUCE}


def all_reduce(t: Trial, op: Any, value: Value) -> Value:
    def step(x: Value) -> Value:
        # TensorFlow cannot place a collective whose input is a traced function's argument.
        return t.context.all_reduce(op, x if kind_of(x) == SLICES else t.tf.identity(x))

    return t.launch(step, value)


@check(
    "all_reduce.sum",
    SOURCE,
    after=["batch_reduce_to.sum", "merge_call.result"],
    needs=NEEDS,
    modes=EVERY_MODE,
    also_generated=True,
    dtype=COMMON,
)
def all_reduce_sum(t: Trial, dtype: str) -> None:
    """With SUM, `all_reduce` gives every replica the sum over all replicas, in its dtype."""
    expect_combined(t, all_reduce, "sum", marks(t.replicas, dtype))


@check(
    "all_reduce.mean",
    SOURCE,
    after=["all_reduce.sum"],
    needs=NEEDS,
    modes=EVERY_MODE,
    also_generated=True,
    dtype=FLOATS,
)
def all_reduce_mean(t: Trial, dtype: str) -> None:
    """With MEAN, `all_reduce` gives every replica that sum divided by the replica count."""
    expect_combined(t, all_reduce, "mean", marks(t.replicas, dtype))


BASIC = ["all_reduce.sum", "all_reduce.mean"]


@check(
    "all_reduce.shape", SOURCE, after=BASIC, needs=NEEDS, also_generated=True, op=OPS, shape=SHAPES
)
def all_reduce_shape(t: Trial, op: str, shape: str) -> None:
    """`all_reduce` keeps any shape: a scalar, or a size that the replicas do not divide."""
    expect_combined(t, all_reduce, op, distinct(t.replicas, dims(shape)))


@check("all_reduce.empty", SOURCE, after=["all_reduce.shape"], needs=NEEDS, modes=ONLY_EAGER)
def all_reduce_empty(t: Trial) -> None:
    """`all_reduce` of tensors with no elements gives a tensor with none, of the same shape."""
    expect_combined(t, all_reduce, "sum", distinct(t.replicas, (0, 3)))


@check(
    "all_reduce.large", SOURCE, after=["all_reduce.shape"], needs=NEEDS, modes=ONLY_EAGER, op=OPS
)
def all_reduce_large(t: Trial, op: str) -> None:
    """`all_reduce` combines every element of a tensor of several MiB."""
    expect_combined(t, all_reduce, op, distinct(t.replicas, (SEVERAL_MIB,)))


@check(
    "all_reduce.precision",
    equivalence(NAME),
    after=BASIC,
    needs=NEEDS,
    also_generated=True,
    sample=(*DELICATE, *LONG),
)
def all_reduce_precision(t: Trial, sample: str) -> None:
    """`all_reduce` keeps the precision of the value's own dtype, and integers exact."""
    expect_precise(t, all_reduce, sample)


@check("all_reduce.non_finite", SOURCE, after=BASIC, needs=NEEDS, also_generated=True, op=OPS)
def all_reduce_non_finite(t: Trial, op: str) -> None:
    """In `all_reduce`, NaN and infinity reach the result, in their own element only."""
    expect_combined(t, all_reduce, op, non_finite(t.replicas))


@check("all_reduce.equal_values", SOURCE, after=BASIC, needs=NEEDS, modes=ONLY_EAGER, op=OPS)
def all_reduce_equal_values(t: Trial, op: str) -> None:
    """`all_reduce` counts every replica, also one whose value is zero or equals another's."""
    (value,) = distinct(1)
    expect_combined(t, all_reduce, op, [value] * t.replicas)
    expect_combined(t, all_reduce, op, [value * (r == 0) for r in range(t.replicas)])


@check(
    "all_reduce.rare_dtypes",
    SOURCE,
    after=["all_reduce.sum"],
    needs=NEEDS,
    modes=ONLY_EAGER,
    dtype=RARE,
)
def all_reduce_rare_dtypes(t: Trial, dtype: str) -> None:
    """`all_reduce` sums the other numeric dtypes exactly, or refuses them with an error."""
    t.unless_refused(lambda: expect_combined(t, all_reduce, "sum", marks(t.replicas, dtype)))


@check(
    "all_reduce.sparse", SOURCE, after=BASIC, needs=NEEDS, also_generated=True, op=OPS, rows=SPARSE
)
def all_reduce_sparse(t: Trial, op: str, rows: str) -> None:
    """`all_reduce` combines `IndexedSlices` like the dense tensors that they stand for."""
    expect_slices_combined(t, all_reduce, op, rows)


@check("all_reduce.repeat", SOURCE, after=[*BASIC, "run.repeat"], needs=NEEDS, op=OPS)
def all_reduce_repeat(t: Trial, op: str) -> None:
    """Each call of `all_reduce` combines that call's values, and leaves them unchanged."""
    expect_fresh_results(t, all_reduce, op)
    expect_input_unchanged(t, all_reduce, op)


@check(
    "all_reduce.op_name",
    convention(NAME),
    after=BASIC,
    needs=NEEDS,
    modes=ONLY_EAGER,
    name=OP_NAMES,
)
def all_reduce_op_name(t: Trial, name: str) -> None:
    """`all_reduce` takes the name of a `ReduceOp` too, and an unknown name is a ValueError."""
    expect_op_name(t, all_reduce, name)


@check(
    "all_reduce.nested",
    SOURCE,
    after=[*BASIC, "batch_reduce_to.order"],
    needs=NEEDS,
    modes=WITH_INNER,
    op=OPS,
    structure=STRUCTURES,
)
def nested(t: Trial, op: str, structure: str) -> None:
    """A nested structure is combined leaf by leaf, and keeps its form."""
    parts = [distinct(t.replicas, leaf_shape(i), salt=i) for i in range(3)]
    got = t.run(
        lambda: t.context.all_reduce(reduce_op(t, op), build(structure, lambda i: t.mine(parts[i])))
    )
    bound = max(truth(op, part)[1] for part in parts)
    t.expect_on_each_replica(got, build(structure, lambda i: truth(op, parts[i])[0]), bound=bound)


NESTED = ["all_reduce.nested"]


@check(
    "all_reduce.packs",
    documented(f"{NAME}, experimental.CommunicationOptions"),
    after=NESTED,
    needs=NEEDS,
    also_generated=True,
    op=OPS,
    pack=(0, 1, 16, 1000),
)
def packs(t: Trial, op: str, pack: int) -> None:
    """A long list is combined whole and in order, whatever `bytes_per_pack` is."""
    count = 35 if t.mode == "eager" else 6
    batch = [distinct(t.replicas, leaf_shape(i), salt=i) for i in range(count)]
    options = t.tf.distribute.experimental.CommunicationOptions(bytes_per_pack=pack)
    got = t.run(lambda: t.context.all_reduce(reduce_op(t, op), [t.mine(x) for x in batch], options))
    expect_totals(t, got, op, batch)


@check(
    "all_reduce.mixed_dtypes",
    SOURCE,
    after=NESTED,
    needs=NEEDS,
    modes=ONLY_EAGER,
    first=("float32", "float64"),
    second=("int64", "float64", "float16"),
)
def mixed_dtypes(t: Trial, first: str, second: str) -> None:
    """Leaves of different dtypes keep their own, or are refused with an error."""
    batch = mixed(t.replicas, first, second)
    step = t.step(lambda: t.context.all_reduce("SUM", [t.mine(x) for x in batch]))
    t.unless_refused(lambda: expect_totals(t, step(), "sum", batch))


@check(
    "all_reduce.dense_and_sparse",
    SOURCE,
    after=[*NESTED, "all_reduce.sparse"],
    needs=NEEDS,
    also_generated=True,
    op=OPS,
)
def dense_and_sparse(t: Trial, op: str) -> None:
    """Dense and sparse leaves can share a structure, and each is combined in its own place."""
    values = distinct(t.replicas)

    def step() -> Value:
        given = [my_slices(t, "repeated"), t.mine(values)]
        sparse, dense = t.context.all_reduce(reduce_op(t, op), given)
        return as_dense(t, sparse), dense

    sparse, dense = map(Replicas, zip(*t.run(step), strict=True))
    expect_slices_total(t, sparse, op, "repeated")
    expect_total(t, dense, op, values, "the dense leaf")


@check("all_reduce.sequence", SOURCE, after=BASIC, needs=NEEDS, modes=NOT_XLA)
def sequence(t: Trial) -> None:
    """Several all-reduces in one step are paired up in order, and one may feed the next."""
    a, b = distinct(t.replicas), distinct(t.replicas, salt=1)

    def step() -> Value:
        first = t.context.all_reduce("SUM", t.mine(a))
        second = t.context.all_reduce("SUM", t.mine(b))
        return [first, second, t.context.all_reduce("SUM", first + t.mine(b))]

    expect_totals(t, t.run(step), "sum", [a, b, [sum(a) + x for x in b]])


@check(
    "all_reduce.identical", convention(NAME), after=["all_reduce.precision"], needs=NEEDS, op=OPS
)
def identical(t: Trial, op: str) -> None:
    """All replicas receive the very same bits, so that their variables cannot drift apart."""
    values = [x * np.float32(3.7**r % 1000) for r, x in enumerate(delicate(t.replicas, "long"))]
    got = t.run(lambda: t.context.all_reduce(reduce_op(t, op), t.mine([x[:500] for x in values])))
    t.expect_on_each_replica(
        Replicas(int(np.sum(x != got[0])) for x in got), 0, "elements unlike replica 0's"
    )


@check("all_reduce.variable", equivalence(NAME), after=BASIC, needs=NEEDS, op=OPS)
def variable(t: Trial, op: str) -> None:
    """A variable counts once for each replica, like its value."""
    (value,) = distinct(1)
    v = t.variable(value)
    expect_total(
        t, t.run(lambda: t.context.all_reduce(reduce_op(t, op), v)), op, [value] * t.replicas
    )


@check("all_reduce.shared_tensor", SOURCE, after=BASIC, needs=NEEDS, modes=ONLY_EAGER)
def shared_tensor(t: Trial) -> None:
    """One tensor that all replicas pass counts once for each of them."""
    (value,) = distinct(1)
    shared = t.tf.constant(value)
    expect_total(t, t.run(lambda: t.context.all_reduce("SUM", shared)), "sum", [value] * t.replicas)


@check("all_reduce.mean_range", equivalence(NAME), after=BASIC, needs=NEEDS, modes=ONLY_EAGER)
def mean_range(t: Trial) -> None:
    """A mean is right even where the sum is beyond the range of the dtype."""
    values = [np.array([40_000], "float16")] * t.replicas
    stated, bound = truth("mean", values)
    got = t.run(lambda: t.context.all_reduce("MEAN", t.mine(values)))
    t.expect_on_each_replica(
        got, stated, bound=bound, symptoms={"overflow": stated * np.float16("inf")}
    )


@check(
    "all_reduce.unequal_shapes",
    convention(NAME),
    after=BASIC,
    needs={ALL_REDUCE, SEVERAL_REPLICAS, LOCAL_REPLICAS},
)
def unequal_shapes(t: Trial) -> None:
    """Values of different sizes are an error, even if one could be broadcast to the other."""
    values = [np.ones(1 if r else 2, "float32") for r in range(t.replicas)]
    t.expect_raises(Exception, lambda: t.run(lambda: t.context.all_reduce("SUM", t.mine(values))))


@check(
    "all_reduce.after_failure",
    equivalence(NAME),
    after=[*BASIC, "exception.recovery"],
    needs=NEEDS,
    op=OPS,
)
def after_failure(t: Trial, op: str) -> None:
    """A step that failed after an all-reduce leaves nothing behind for the next."""

    def fail() -> None:
        t.context.all_reduce(reduce_op(t, op), t.mine(distinct(t.replicas, salt=1)))
        raise KeyError(op)

    t.expect_raises(KeyError, lambda: t.run(fail), "the failing step")
    expect_combined(t, all_reduce, op, distinct(t.replicas))


def expect_gradient(t: Trial, op: str, by_tape: bool) -> None:
    tf = t.tf
    values, weights = distinct(t.replicas), distinct(t.replicas, salt=1)

    def step() -> Value:
        x = t.mine(values)
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(t.context.all_reduce(reduce_op(t, op), x) * t.mine(weights))
        return tape.gradient(loss, x) if by_tape else tf.gradients(loss, [x])[0]

    expect_total(t, t.run(step), op, weights, "the gradient")


@check(
    "all_reduce.gradient",
    tested(NAME, by="mirrored_strategy_test.py::testAllReduceSumGradientTape"),
    after=BASIC,
    needs=NEEDS,
    modes=EVERY_MODE,
    op=OPS,
)
def gradient(t: Trial, op: str) -> None:
    """On a tape, the gradient of an all-reduce is the same all-reduce of the upstream gradients."""
    expect_gradient(t, op, by_tape=True)


@check(
    "all_reduce.symbolic_gradient",
    tested(NAME, by="mirrored_strategy_test.py::testAllReduceSumGradients"),
    after=["all_reduce.gradient"],
    needs=NEEDS,
    modes=(FUNCTION, INNER_FUNCTION, GRAPH),
    op=OPS,
)
def symbolic_gradient(t: Trial, op: str) -> None:
    """`tf.gradients` gives the same gradient of an all-reduce as a tape does."""
    expect_gradient(t, op, by_tape=False)


@check(
    "all_reduce.nested_gradient",
    equivalence(NAME),
    after=["all_reduce.gradient", *NESTED],
    needs=NEEDS,
    op=OPS,
)
def nested_gradient(t: Trial, op: str) -> None:
    """Each leaf of a structure gets its own gradient."""
    tf = t.tf
    weights = [distinct(t.replicas, leaf_shape(i), salt=i) for i in range(3)]

    def step() -> Value:
        xs = [t.mine(w) * 2 for w in weights]
        with tf.GradientTape() as tape:
            tape.watch(xs)
            totals = t.context.all_reduce(reduce_op(t, op), xs)
            loss = sum(tf.reduce_sum(y * t.mine(w)) for y, w in zip(totals, weights, strict=True))
        return tape.gradient(loss, xs)

    expect_totals(t, t.run(step), op, weights)
