"""`ReplicaContext.all_gather`."""

from __future__ import annotations

import numpy as np

from distcheck.adapters.subjects.capabilities import (
    ALL_GATHER,
    ALL_REDUCE,
    LOCAL_REPLICAS,
    SEVERAL_REPLICAS,
)
from distcheck.conformance.checks.support.joining import expect_fresh_joins, expect_joined, to_move
from distcheck.conformance.checks.support.samples import (
    SEVERAL_MIB,
    dims,
    distinct,
    marks,
    truth,
    uneven,
)
from distcheck.conformance.checks.support.slices import expect_slices_joined
from distcheck.conformance.checks.support.structures import build
from distcheck.conformance.suite.cases import EVERY_MODE, ONLY_EAGER, check
from distcheck.conformance.suite.sources import convention, documented, equivalence, tested
from distcheck.conformance.suite.trial import Trial, Value

NAME = "ReplicaContext.all_gather"
SOURCE = documented(NAME)
NEEDS = {ALL_GATHER}


def all_gather(t: Trial, value: Value, axis: int) -> Value:
    return t.launch(lambda x: t.context.all_gather(t.tf.identity(x), axis), value)


@check("all_gather.order", SOURCE, after=["merge_call.result"], needs=NEEDS, modes=EVERY_MODE)
def order(t: Trial) -> None:
    """`all_gather` gives every replica all replicas' values, joined in the order of their ids."""
    expect_joined(t, all_gather, distinct(t.replicas, (2, 3)), 0)


ORDER = ["all_gather.order"]


@check(
    "all_gather.axis",
    SOURCE,
    after=ORDER,
    needs=NEEDS,
    also_generated=True,
    shape=("2x3x4", "2x1x2x1"),
    axis=(1, 2, 0),
)
def along_axis(t: Trial, shape: str, axis: int) -> None:
    """`all_gather` joins along the given axis, and leaves the others as they are."""
    expect_joined(t, all_gather, distinct(t.replicas, dims(shape)), axis)


@check(
    "all_gather.uneven",
    SOURCE,
    after=["all_gather.axis"],
    needs=NEEDS,
    also_generated=True,
    rows=("falling", "rising", "first_empty"),
    axis=(0, 1),
)
def uneven_rows(t: Trial, rows: str, axis: int) -> None:
    """In `all_gather` the lengths along the axis may differ or be zero: no row is added."""
    expect_joined(
        t, all_gather, [x.swapaxes(0, axis) for x in uneven(t.replicas, rows, (2,))], axis
    )


@check("all_gather.all_empty", SOURCE, after=["all_gather.uneven"], needs=NEEDS, modes=ONLY_EAGER)
def all_empty(t: Trial) -> None:
    """If no replica has a row, `all_gather` gives an empty tensor."""
    expect_joined(t, all_gather, distinct(t.replicas, (0, 2)), 0)


@check(
    "all_gather.exact",
    SOURCE,
    after=ORDER,
    needs=NEEDS,
    also_generated=True,
    sample=("int32", "int64", "float32", "float64", "non_finite", "zeros"),
)
def exact(t: Trial, sample: str) -> None:
    """`all_gather` only moves values: large integers, NaN, zeros and repeats arrive unchanged."""
    expect_joined(t, all_gather, to_move(t.replicas, sample), 0)


@check("all_gather.large", SOURCE, after=ORDER, needs=NEEDS, modes=ONLY_EAGER)
def large(t: Trial) -> None:
    """`all_gather` moves every element of a tensor of several MiB."""
    expect_joined(t, all_gather, distinct(t.replicas, (SEVERAL_MIB // min(t.replicas, 2),)), 0)


@check(
    "all_gather.rare_dtypes",
    SOURCE,
    after=ORDER,
    needs=NEEDS,
    modes=ONLY_EAGER,
    dtype=("float16", "bfloat16", "uint8", "complex64", "bool"),
)
def rare_dtypes(t: Trial, dtype: str) -> None:
    """`all_gather` moves the other dtypes exactly, or refuses them with an error."""
    t.unless_refused(lambda: expect_joined(t, all_gather, marks(t.replicas, dtype), 0))


@check(
    "all_gather.repeat",
    SOURCE,
    after=[*ORDER, "run.repeat"],
    needs=NEEDS,
)
def repeat(t: Trial) -> None:
    """Each call of `all_gather` joins that call's values, with that call's lengths."""
    expect_fresh_joins(t, all_gather)


@check(
    "all_gather.other_axes",
    tested(NAME, by="strategy_gather_test.py::testAllGatherRaiseDiffShapeAtNonAxis"),
    after=ORDER,
    needs={ALL_GATHER, SEVERAL_REPLICAS, LOCAL_REPLICAS},
    modes=ONLY_EAGER,
)
def other_axes(t: Trial) -> None:
    """Lengths that differ off the axis of `all_gather` are an error."""
    values = [np.ones((2, 3 if r else 2), "float32") for r in range(t.replicas)]
    t.expect_raises(Exception, lambda: t.collect(lambda: all_gather(t, t.spread(values), 0)))


@check(
    "all_gather.nested",
    SOURCE,
    after=[*ORDER, "run.result_structure"],
    needs=NEEDS,
    also_generated=True,
    structure=("list", "dict", "nested"),
)
def nested(t: Trial, structure: str) -> None:
    """A nested structure is gathered leaf by leaf, and keeps its form."""
    axis = int(structure == "dict")
    parts = [distinct(t.replicas, (1 + i % 2, 2), salt=i) for i in range(3)]
    got = t.run(lambda: t.context.all_gather(build(structure, lambda i: t.mine(parts[i])), axis))
    t.expect_on_each_replica(got, build(structure, lambda i: np.concatenate(parts[i], axis)))


@check("all_gather.shared_tensor", SOURCE, after=ORDER, needs=NEEDS, modes=ONLY_EAGER)
def shared_tensor(t: Trial) -> None:
    """One tensor that all replicas pass appears once for each of them."""
    (value,) = distinct(1)
    shared = t.tf.constant(value)
    got = t.run(lambda: t.context.all_gather(shared, 0))
    t.expect_on_each_replica(got, np.tile(value, t.replicas), symptoms={"one copy": value})


@check("all_gather.sparse", convention(NAME), after=ORDER, needs=NEEDS, modes=ONLY_EAGER)
def sparse(t: Trial) -> None:
    """`all_gather` refuses `IndexedSlices`, or joins the dense tensors that they stand for."""

    def join(slices: Value) -> Value:
        return t.launch(lambda x: t.context.all_gather(x, 0), slices)

    t.unless_refused(lambda: expect_slices_joined(t, join))


@check(
    "all_gather.gradient",
    equivalence(NAME),
    after=["all_gather.uneven", "all_reduce.sum"],
    needs={ALL_GATHER, ALL_REDUCE},
    also_generated=True,
    rows=("even", "falling"),
    axis=(0, 1),
)
def gradient(t: Trial, rows: str, axis: int) -> None:
    """Each replica gets the gradient of its own rows, summed over the losses of all replicas."""
    tf = t.tf
    values = [x.swapaxes(0, axis) for x in uneven(t.replicas, rows, (3,))]
    weights = distinct(t.replicas, np.concatenate(values, axis).shape)

    def step() -> Value:
        x = t.mine(values)
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(t.context.all_gather(x, axis) * t.mine(weights))
        return tape.gradient(loss, x)

    ends = np.cumsum([x.shape[axis] for x in values])[:-1]
    t.expect(t.run(step), np.split(truth("sum", weights)[0], ends, axis), "the gradient")


@check(
    "all_gather.nested_gradient",
    equivalence(NAME),
    after=["all_gather.gradient", "all_gather.nested"],
    needs={ALL_GATHER, ALL_REDUCE},
    modes=ONLY_EAGER,
    shapes=("equal", "different"),
)
def nested_gradient(t: Trial, shapes: str) -> None:
    """Each tensor of a structure gets the gradient that it would get if it were gathered alone."""
    columns = (3, 3 if shapes == "equal" else 1)
    values = [distinct(t.replicas, (2, n)) for n in columns]
    weights = [distinct(t.replicas, (2 * t.replicas, n), salt=i) for i, n in enumerate(columns)]

    def step() -> Value:
        mine = [t.mine(parts) for parts in values]
        with t.tf.GradientTape() as tape:
            tape.watch(mine)
            pairs = zip(t.context.all_gather(mine, 0), weights, strict=True)
            loss = sum(t.tf.reduce_sum(joined * t.mine(own)) for joined, own in pairs)
        return tape.gradient(loss, mine)

    parts = [np.split(truth("sum", own)[0], t.replicas) for own in weights]
    t.expect(t.run(step), [list(own) for own in zip(*parts, strict=True)], "the gradients")
