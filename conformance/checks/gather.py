"""`Strategy.gather`."""

from __future__ import annotations

import numpy as np

from distcheck.adapters.subjects.capabilities import GATHER, LOCAL_REPLICAS, SEVERAL_REPLICAS
from distcheck.conformance.checks.support.joining import expect_fresh_joins, expect_joined, to_move
from distcheck.conformance.checks.support.samples import SEVERAL_MIB, dims, distinct, marks, uneven
from distcheck.conformance.checks.support.slices import expect_slices_joined
from distcheck.conformance.suite.cases import ONLY_EAGER, WITH_GRAPH, requiring
from distcheck.conformance.suite.kinds import DENSE, kind_of
from distcheck.conformance.suite.sources import convention, documented, tested
from distcheck.conformance.suite.trial import Trial, Value

check = requiring(GATHER)

NAME = "Strategy.gather"
SOURCE = documented(NAME)


def gather(t: Trial, value: Value, axis: int) -> Value:
    return t.strategy.gather(value, axis)


@check(
    "gather.order",
    documented(f"{NAME}, ReplicaContext.all_gather"),
    after=["run.args"],
    modes=WITH_GRAPH,
)
def order(t: Trial) -> None:
    """`gather` gives all replicas' values, joined in the order of their ids."""
    expect_joined(t, gather, distinct(t.replicas, (2, 3)), 0)


ORDER = ["gather.order"]


@check(
    "gather.axis",
    SOURCE,
    after=ORDER,
    also_generated=True,
    shape=("2x3x4", "2x1x2x1"),
    axis=(1, 2, 0),
)
def along_axis(t: Trial, shape: str, axis: int) -> None:
    """`gather` joins along the given axis, and leaves the others as they are."""
    expect_joined(t, gather, distinct(t.replicas, dims(shape)), axis)


@check(
    "gather.uneven",
    SOURCE,
    after=["gather.axis"],
    also_generated=True,
    rows=("falling", "rising", "first_empty"),
    axis=(0, 1),
)
def uneven_rows(t: Trial, rows: str, axis: int) -> None:
    """In `gather` the lengths along the axis may differ or be zero: no row is added."""
    expect_joined(t, gather, [x.swapaxes(0, axis) for x in uneven(t.replicas, rows, (2,))], axis)


@check("gather.all_empty", SOURCE, after=["gather.uneven"], modes=ONLY_EAGER)
def all_empty(t: Trial) -> None:
    """If no replica has a row, `gather` gives an empty tensor."""
    expect_joined(t, gather, distinct(t.replicas, (0, 2)), 0)


@check(
    "gather.exact",
    SOURCE,
    after=ORDER,
    also_generated=True,
    sample=("int32", "int64", "float32", "float64", "non_finite", "zeros"),
)
def exact(t: Trial, sample: str) -> None:
    """`gather` only moves values: large integers, NaN, zeros and repeats arrive unchanged."""
    expect_joined(t, gather, to_move(t.replicas, sample), 0)


@check("gather.large", SOURCE, after=ORDER, modes=ONLY_EAGER)
def large(t: Trial) -> None:
    """`gather` moves every element of a tensor of several MiB."""
    expect_joined(t, gather, distinct(t.replicas, (SEVERAL_MIB // min(t.replicas, 2),)), 0)


@check(
    "gather.rare_dtypes",
    SOURCE,
    after=ORDER,
    modes=ONLY_EAGER,
    dtype=("float16", "bfloat16", "uint8", "complex64", "bool"),
)
def rare_dtypes(t: Trial, dtype: str) -> None:
    """`gather` moves the other dtypes exactly, or refuses them with an error."""
    t.unless_refused(lambda: expect_joined(t, gather, marks(t.replicas, dtype), 0))


@check(
    "gather.repeat",
    SOURCE,
    after=[*ORDER, "run.repeat"],
)
def repeat(t: Trial) -> None:
    """Each call of `gather` joins that call's values, with that call's lengths."""
    expect_fresh_joins(t, gather)


@check(
    "gather.other_axes",
    tested(NAME, by="strategy_gather_test.py::testGatherRaiseDiffShapeAtNonAxis"),
    after=ORDER,
    needs={SEVERAL_REPLICAS, LOCAL_REPLICAS},
    modes=ONLY_EAGER,
)
def other_axes(t: Trial) -> None:
    """Lengths that differ off the axis of `gather` are an error."""
    values = [np.ones((2, 3 if r else 2), "float32") for r in range(t.replicas)]
    t.expect_raises(Exception, lambda: t.collect(lambda: gather(t, t.spread(values), 0)))


@check("gather.tensor", SOURCE, after=ORDER, modes=ONLY_EAGER)
def tensor(t: Trial) -> None:
    """`gather` returns an ordinary tensor, inside the scope as well as outside."""
    with t.strategy.scope():
        whole = gather(t, t.spread(marks(t.replicas)), 0)
    t.expect(kind_of(whole), DENSE, "the kind of the result")
    if kind_of(whole) == DENSE:
        t.expect(t.fetch(whole), np.concatenate(marks(t.replicas)), "the result")


@check("gather.sparse", convention(NAME), after=ORDER, modes=ONLY_EAGER)
def sparse(t: Trial) -> None:
    """`gather` refuses `IndexedSlices`, or joins the dense tensors that they stand for."""
    t.unless_refused(lambda: expect_slices_joined(t, lambda slices: gather(t, slices, 0)))
