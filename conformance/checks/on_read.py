"""Sync-on-read variables: each replica writes its own copy, and a read combines them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from distcheck.adapters.subjects.capabilities import (
    COPIES,
    LOCAL_REPLICAS,
    SEVERAL_REPLICAS,
    VARIABLES,
)
from distcheck.conformance.checks.support.combining import expect_total, reduce_op
from distcheck.conformance.checks.support.samples import (
    DELICATE,
    OPS,
    Array,
    delicate,
    distinct,
    non_finite,
    truth,
)
from distcheck.conformance.checks.support.writes import AGGREGATIONS, METHODS, aggregated, assigned
from distcheck.conformance.checks.variable import across
from distcheck.conformance.suite.cases import EVERY_MODE, ONLY_EAGER, WITH_GRAPH, WITH_INNER, check
from distcheck.conformance.suite.sources import convention, documented, equivalence, tested
from distcheck.conformance.suite.trial import Trial, Value

SOURCE = documented("tf.distribute, tf.VariableSynchronization, tf.VariableAggregation")
START = np.array([12, 24, 36], "float32")
NEEDS = {COPIES, VARIABLES}
LOCAL = ["on_read.local"]


def filled(t: Trial, aggregation: str, values: list[Array]) -> Value:
    """A sync-on-read variable whose copies hold `values`."""
    v = t.variable(np.zeros_like(values[0]), on_read=True, aggregation=aggregation)
    t.fetch(t.parts(t.strategy.run(lambda: v.assign(t.mine(values)))))
    return v


@check(
    "on_read.local",
    SOURCE,
    after=["variable.copies"],
    needs=NEEDS,
    modes=EVERY_MODE,
    also_generated=True,
    method=METHODS,
    aggregation=(*AGGREGATIONS, "none"),
)
def local(t: Trial, method: str, aggregation: str) -> None:
    """On a replica, an update changes that replica's copy and no other."""
    v, values = t.variable(START, on_read=True, aggregation=aggregation), distinct(t.replicas)
    stated = [assigned(method, START, x) for x in values]
    t.expect(t.run(lambda: t.tf.identity(getattr(v, method)(t.mine(values)))), stated, "returned")
    t.expect(t.copies(v), stated, "the copies")


def reader(t: Trial, v: Value, how: str) -> Callable[[], Value]:
    ways = {"convert": lambda: t.tf.convert_to_tensor(v), "operator": lambda: v + 0}
    way: Callable[[], Value] = ways.get(how) or getattr(v, how)
    return way


HOW = ("read_value", "value", "convert", "operator")


@check("on_read.own_copy", SOURCE, after=LOCAL, needs=NEEDS, aggregation=AGGREGATIONS, how=HOW)
def own_copy(t: Trial, aggregation: str, how: str) -> None:
    """On a replica, a read gives that replica's copy, not the aggregate."""
    values = distinct(t.replicas)
    t.expect(t.run(reader(t, filled(t, aggregation, values), how)), values)


def expect_read(t: Trial, aggregation: str, how: str, context: str, values: list[Array]) -> None:
    v = filled(t, aggregation, values)
    total, bound = aggregated(aggregation, values)
    got = t.evaluate(across(t, reader(t, v, how), context))
    symptoms = {"replica 0's copy alone": values[0], "this worker's copy alone": values[t.worker]}
    t.expect(got, total, "the read", bound=bound, symptoms=symptoms)
    t.expect(t.copies(v), values, "the copies afterwards")


CONTEXTS = ("cross_replica", "outside")


@check(
    "on_read.sum",
    SOURCE,
    after=[*LOCAL, "reduce.sum"],
    needs=NEEDS,
    modes=WITH_GRAPH,
    how=HOW,
    context=CONTEXTS,
    dtype=("float32", "int64"),
)
def summed(t: Trial, how: str, context: str, dtype: str) -> None:
    """Under SUM, a read from outside the replicas gives the sum of the copies, and changes none."""
    expect_read(t, "sum", how, context, distinct(t.replicas, dtype=dtype))


@check(
    "on_read.mean",
    SOURCE,
    after=[*LOCAL, "reduce.mean"],
    needs=NEEDS,
    modes=WITH_GRAPH,
    how=HOW,
    context=CONTEXTS,
)
def averaged(t: Trial, how: str, context: str) -> None:
    """Under MEAN, a read from outside the replicas gives the mean of the copies."""
    expect_read(t, "mean", how, context, distinct(t.replicas))


@check("on_read.only_first_replica", SOURCE, after=LOCAL, needs=NEEDS, how=HOW, context=CONTEXTS)
def only_first(t: Trial, how: str, context: str) -> None:
    """Under ONLY_FIRST_REPLICA, a value that all replicas wrote counts once in a read outside."""
    expect_read(t, "only_first_replica", how, context, distinct(1) * t.replicas)


@check(
    "on_read.first_replica_wins",
    tested("tf.VariableAggregation", by="vars_test.py::testReadValueInCrossReplicaContext"),
    after=["on_read.only_first_replica"],
    needs={*NEEDS, LOCAL_REPLICAS},
    how=HOW,
)
def first_replica_wins(t: Trial, how: str) -> None:
    """If the copies of one process differ under ONLY_FIRST_REPLICA, that read gives replica 0's."""
    expect_read(t, "only_first_replica", how, "cross_replica", distinct(t.replicas))


READS = ["on_read.sum", "on_read.mean"]


@check(
    "on_read.none",
    tested(
        "tf.VariableAggregation",
        by="vars_test.py::testReadValueWithAggregationNoneInCrossReplicaContext",
    ),
    after=LOCAL,
    needs={COPIES, SEVERAL_REPLICAS},
    modes=ONLY_EAGER,
)
def no_aggregation(t: Trial) -> None:
    """Under NONE, a read from outside the replicas is a ValueError."""
    t.expect_raises(ValueError, across(t, filled(t, "none", distinct(t.replicas)).read_value))


@check(
    "on_read.values",
    SOURCE,
    after=READS,
    needs=NEEDS,
    modes=ONLY_EAGER,
    sample=(*DELICATE, "non_finite"),
)
def delicate_values(t: Trial, sample: str) -> None:
    """An aggregated read keeps its dtype's precision, NaN and infinity."""
    values = non_finite(t.replicas) if sample == "non_finite" else delicate(t.replicas, sample)
    total, bound = truth("sum", values)
    t.expect(filled(t, "sum", values).numpy(), total, bound=bound)


@check(
    "on_read.accumulate",
    SOURCE,
    after=[*READS, "run.repeat"],
    modes=WITH_INNER,
    aggregation=("sum", "mean"),
)
def accumulate(t: Trial, aggregation: str) -> None:
    """After each step, a variable that began at zero reads as the aggregate of all updates."""
    v = t.variable(START * 0, on_read=True, aggregation=aggregation)
    step, so_far = t.step(lambda x: v.assign_add(t.tf.identity(x))), []
    for call in range(1, 4):
        so_far.append(distinct(t.replicas, salt=call))
        step(t.spread(so_far[-1]))
        # Each step may round on its own, where the strategy aggregates as it writes.
        totals = [aggregated(aggregation, values, 50) for values in so_far]
        stated = aggregated(aggregation, list(np.sum(so_far, 0)))[0]
        t.expect(v.numpy(), stated, f"after step {call}", bound=sum(b for _, b in totals))


@check(
    "on_read.assign",
    tested("StrategyExtended", by="vars_test.py::testAssign"),
    after=READS,
    needs=NEEDS,
    modes=WITH_GRAPH,
    aggregation=AGGREGATIONS,
    context=CONTEXTS,
    to=("values", "zero"),
)
def assign(t: Trial, aggregation: str, context: str, to: str) -> None:
    """A value that is assigned from outside the replicas is what the next read gives."""
    v = filled(t, aggregation, distinct(t.replicas))
    value = START * t.replicas * (to == "values")
    t.collect(across(t, lambda: v.assign(value), context))
    bound = truth("mean", [value] * t.replicas)[1] * (t.replicas if aggregation == "sum" else 1)
    t.expect(
        t.fetch(v.read_value()),
        value,
        "the next read",
        bound=bound,
        symptoms={"once per replica": value * t.replicas},
    )
    share = value / t.replicas if aggregation == "sum" else value
    if aggregation != "sum" or to == "zero":  # How a sum is shared out is the strategy's affair.
        t.expect_on_each_replica(t.copies(v), share, "the copies")


@check(
    "on_read.assign_integer",
    equivalence("StrategyExtended"),
    after=["on_read.assign"],
    needs=NEEDS,
    modes=ONLY_EAGER,
    divides=(True, False),
)
def assign_integer(t: Trial, divides: bool) -> None:
    """An integer that is assigned to a sum reads back exactly, whatever the replica count."""
    v = t.variable(np.int64(0), on_read=True, aggregation="sum")
    multiple = np.int64(2 * t.replicas)
    v.assign(multiple + (not divides))
    t.expect(v.numpy(), multiple + (not divides), symptoms={"the remainder is lost": multiple})


@check(
    "on_read.add_across",
    tested("tf.Variable.assign_add, tf.Variable.assign_sub", by="vars_test.py::testAssign"),
    after=READS,
    needs=NEEDS,
    method=METHODS[:2],
    aggregation=AGGREGATIONS[1:],
)
def add_across(t: Trial, method: str, aggregation: str) -> None:
    """From outside the replicas, an addition or subtraction is made on every copy."""
    values = distinct(t.replicas)
    v = filled(t, aggregation, values)
    t.collect(across(t, lambda: getattr(v, method)(START)))
    t.expect(t.copies(v), [assigned(method, x, START) for x in values])


@check(
    "on_read.add_to_sum",
    tested(
        "tf.Variable.assign_add, tf.Variable.assign_sub",
        by="vars_test.py::testAssignAddSubWithAggregationSum",
    ),
    after=READS,
    needs={COPIES, SEVERAL_REPLICAS},
    modes=ONLY_EAGER,
    method=METHODS[:2],
)
def add_to_sum(t: Trial, method: str) -> None:
    """From outside the replicas, adding to a sum is a ValueError."""
    v = filled(t, "sum", distinct(t.replicas))
    t.expect_raises(ValueError, across(t, lambda: getattr(v, method)(START)))


@check(
    "on_read.reduce",
    convention("Strategy.reduce"),
    after=READS,
    needs=NEEDS,
    op=OPS,
    aggregation=("sum", "mean"),
)
def reduced(t: Trial, op: str, aggregation: str) -> None:
    """`reduce` of a sync-on-read variable combines its copies with the op that it is given."""
    values = distinct(t.replicas)
    v = filled(t, aggregation, values)
    expect_total(
        t,
        t.collect(lambda: t.tf.identity(t.strategy.reduce(reduce_op(t, op), v, None))),
        op,
        values,
    )
