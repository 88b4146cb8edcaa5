"""Sync-on-write variables: an update is agreed on, and then made on every copy."""

from __future__ import annotations

import numpy as np

from distcheck.adapters.subjects.capabilities import (
    LOCAL_REPLICAS,
    MERGE_CALL,
    SEVERAL_REPLICAS,
    TENSORFLOW,
    VARIABLES,
)
from distcheck.conformance.checks.support.combining import expect_total
from distcheck.conformance.checks.support.samples import (
    DELICATE,
    Array,
    delicate,
    distinct,
    non_finite,
    truth,
)
from distcheck.conformance.checks.support.writes import AGGREGATIONS, METHODS, aggregated, assigned
from distcheck.conformance.checks.variable import across
from distcheck.conformance.suite.cases import (
    EVERY_MODE,
    NOT_XLA,
    ONLY_EAGER,
    WITH_GRAPH,
    WITH_INNER,
    check,
)
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.sources import convention, documented, tested
from distcheck.conformance.suite.trial import Trial, Value

SOURCE = documented("tf.VariableSynchronization, tf.VariableAggregation, StrategyExtended")
START = np.array([100, 200, 300], "float32")
NEEDS = {VARIABLES}
ACROSS = ["on_write.cross_replica"]


@check(
    "on_write.cross_replica",
    documented("StrategyExtended, Strategy.scope, tf.VariableSynchronization"),
    after=["update.arguments"],
    modes=WITH_GRAPH,
    method=METHODS,
    aggregation=("none", *AGGREGATIONS),
    context=("cross_replica", "outside"),
    value=("tensor", "array"),
)
def cross_replica(t: Trial, method: str, aggregation: str, context: str, value: str) -> None:
    """Outside the replicas, an assignment reaches every copy once, whatever the aggregation."""
    v, (delta,) = t.variable(START, aggregation=aggregation), distinct(1)
    t.collect(
        across(
            t,
            lambda: getattr(v, method)(t.tf.constant(delta) if value == "tensor" else delta),
            context,
        )
    )
    t.expect_on_each_replica(t.copies(v), assigned(method, START, delta))


def expect_aggregated(
    t: Trial, aggregation: str, method: str, start: Array, values: list[Array]
) -> None:
    v = t.variable(start, aggregation=aggregation)
    t.run(lambda: getattr(v, method)(t.mine(values)))
    total, bound = aggregated(aggregation, values, start)
    symptoms = {"each replica's own update": [assigned(method, start, x) for x in values]}
    if start.dtype.kind == "f":
        symptoms |= {
            f"aggregated as {other}": [assigned(method, start, aggregated(other, values)[0])]
            * t.replicas
            for other in AGGREGATIONS
        }
    stated = [assigned(method, start, total)] * t.replicas
    t.expect(t.copies(v), stated, bound=bound, symptoms=symptoms)


@check(
    "on_write.sum",
    SOURCE,
    after=[*ACROSS, "reduce_to.in_merge_call"],
    needs=NEEDS,
    modes=EVERY_MODE,
    also_generated=True,
    method=METHODS,
    dtype=("float32", "float64", "int32", "int64"),
)
def summed(t: Trial, method: str, dtype: str) -> None:
    """Under SUM, the replicas' values are added up, and the total is applied to every copy."""
    expect_aggregated(t, "sum", method, START.astype(dtype), distinct(t.replicas, dtype=dtype))


@check(
    "on_write.mean",
    SOURCE,
    after=[*ACROSS, "reduce_to.in_merge_call"],
    needs=NEEDS,
    modes=NOT_XLA,
    also_generated=True,
    method=METHODS,
    dtype=("float32", "float64"),
)
def averaged(t: Trial, method: str, dtype: str) -> None:
    """Under MEAN, the mean of the replicas' values is applied to every copy."""
    expect_aggregated(t, "mean", method, START.astype(dtype), distinct(t.replicas, dtype=dtype))


@check(
    "on_write.only_first_replica",
    SOURCE,
    after=[*ACROSS, "merge_call.args"],
    needs=NEEDS,
    modes=NOT_XLA,
    method=METHODS,
    dtype=("float32", "int64"),
)
def only_first(t: Trial, method: str, dtype: str) -> None:
    """Under ONLY_FIRST_REPLICA, an update that all replicas make is applied once to every copy."""
    values = distinct(1, dtype=dtype) * t.replicas
    expect_aggregated(t, "only_first_replica", method, START.astype(dtype), values)


@check(
    "on_write.first_replica_wins",
    tested(
        "tf.VariableAggregation",
        by="mirrored_variable_test.py::testOnlyFirstReplicaUpdatesVariables",
    ),
    after=["on_write.only_first_replica"],
    needs={*NEEDS, LOCAL_REPLICAS},
    method=METHODS,
)
def first_replica_wins(t: Trial, method: str) -> None:
    """If the replicas of one process differ under ONLY_FIRST_REPLICA, replica 0's update holds."""
    expect_aggregated(t, "only_first_replica", method, START, distinct(t.replicas))


def updates(t: Trial, aggregation: str, salt: int = 0) -> list[Array]:
    """ONLY_FIRST_REPLICA gets equal ones, as its documentation assumes."""
    values = distinct(t.replicas, salt=salt)
    return values[:1] * t.replicas if aggregation == "only_first_replica" else values


AGGREGATED = ["on_write.sum", "on_write.mean", "on_write.only_first_replica"]


@check(
    "on_write.none",
    documented("tf.VariableAggregation, StrategyExtended"),
    after=ACROSS,
    needs={SEVERAL_REPLICAS},
    modes=ONLY_EAGER,
)
def no_aggregation(t: Trial) -> None:
    """Under NONE, an update from several replicas is an error."""
    v = t.variable(START)
    t.expect_raises(Exception, lambda: t.run(lambda: v.assign_add(t.mine(distinct(t.replicas)))))


@check(
    "on_write.none_equal",
    tested("tf.VariableAggregation", by="vars_test.py::testAssign"),
    after=ACROSS,
    method=METHODS,
)
def none_equal(t: Trial, method: str) -> None:
    """Where NONE is no error, equal updates from all replicas change each copy once."""
    values = distinct(1) * t.replicas

    def claim() -> None:
        v = t.variable(START)
        t.run(lambda: getattr(v, method)(t.mine(values)))
        t.expect_on_each_replica(t.copies(v), assigned(method, START, values[0]))

    if t.replicas == 1:  # There is nothing to aggregate, and so no ground for an error.
        claim()
    else:
        t.unless_refused(claim)


@check(
    "on_write.values",
    SOURCE,
    after=AGGREGATED,
    modes=ONLY_EAGER,
    aggregation=("sum", "mean"),
    sample=(*DELICATE, "non_finite", "scalar", "matrix", "zeros"),
)
def delicate_values(t: Trial, aggregation: str, sample: str) -> None:
    """An aggregated update keeps its shape, its dtype's precision, NaN and infinity."""
    special = {
        "non_finite": non_finite(t.replicas),
        "scalar": distinct(t.replicas, ()),
        "matrix": distinct(t.replicas, (2, 3)),
        "zeros": [x * (r > 0) for r, x in enumerate(distinct(t.replicas))],
    }
    values = special.get(sample) or delicate(t.replicas, sample)
    aggregation = "sum" if sample.startswith("int") else aggregation
    v = t.variable(np.ones_like(values[0]), aggregation=aggregation)
    t.run(lambda: v.assign(t.mine(values)))
    expect_total(t, t.copies(v), aggregation, values)


@check(
    "on_write.visible",
    SOURCE,
    after=AGGREGATED,
    modes=WITH_INNER,
    aggregation=AGGREGATIONS,
    seen=("returned", "read"),
)
def visible(t: Trial, aggregation: str, seen: str) -> None:
    """Every replica sees the aggregated result of an update at once. Earlier reads stay."""
    v, values = t.variable(START, aggregation=aggregation), updates(t, aggregation)

    def step() -> Value:
        before = v.read_value()
        returned = v.assign_add(t.mine(values))
        return {"before": before, "after": t.tf.identity(returned if seen == "returned" else v)}

    total, bound = aggregated(aggregation, values, START)
    t.expect_on_each_replica(t.run(step), {"before": START, "after": START + total}, bound=bound)


@check("on_write.returned", documented("tf.Variable.assign"), after=ACROSS, method=METHODS)
def returned(t: Trial, method: str) -> None:
    """Outside the replicas too, an assignment returns the new value."""
    v, (delta,) = t.variable(START), distinct(1)
    t.expect(
        t.evaluate(across(t, lambda: t.tf.identity(getattr(v, method)(delta)))),
        assigned(method, START, delta),
    )


@check(
    "on_write.options",
    documented("tf.Variable.assign"),
    after=AGGREGATED,
    method=METHODS,
    option=("read_value", "use_locking"),
    context=("replica", "cross_replica"),
)
def options(t: Trial, method: str, option: str, context: str) -> None:
    """`read_value=False` and `use_locking=True` leave the update as it is."""
    v, values = t.variable(START, aggregation="sum"), distinct(t.replicas)
    chosen = {option: option == "use_locking"}

    def write(value: Value) -> None:
        getattr(v, method)(value, **chosen)

    if context == "replica":
        t.run(lambda: write(t.mine(values)))
    else:
        t.evaluate(across(t, lambda: write(sum(values))))
    t.expect_on_each_replica(t.copies(v), assigned(method, START, truth("sum", values)[0]))


@check(
    "on_write.repeat",
    SOURCE,
    after=[*AGGREGATED, "run.repeat"],
    modes=WITH_INNER,
    aggregation=("sum", "only_first_replica"),
)
def repeat(t: Trial, aggregation: str) -> None:
    """Updates add up within a step and over steps, and every reader sees the latest value."""
    v, stated = t.variable(START, aggregation=aggregation), START

    def twice(x: Value) -> Value:
        v.assign_add(x * 3)
        v.assign_sub(x + 0)
        return v + 0

    step = t.step(twice)
    for call in range(1, 4):
        values = updates(t, aggregation, call)
        stated = stated + 2 * aggregated(aggregation, values)[0]
        t.expect_on_each_replica(step(t.spread(values)), stated, f"step {call}")
        t.expect(v.numpy(), stated, f"read outside after step {call}")
    v.assign(START)
    t.expect_on_each_replica(
        step(t.spread([START * 0] * t.replicas)), START, "after an assignment outside"
    )


@check(
    "on_write.in_merge_call",
    documented("StrategyExtended, ReplicaContext.merge_call"),
    after=[*ACROSS, "merge_call.once"],
    needs={MERGE_CALL},
)
def in_merge_call(t: Trial) -> None:
    """An assignment in a merge function is made once, and the replicas see it when they go on."""
    v = t.variable(START, aggregation="sum")

    def step() -> Value:
        t.context.merge_call(lambda _: v.assign_add(START))
        return v + 0

    t.expect_on_each_replica(t.run(step), START * 2)


@check("on_write.wrong_shape", convention("tf.Variable.assign"), after=ACROSS, modes=ONLY_EAGER)
def wrong_shape(t: Trial) -> None:
    """A value of the wrong shape is a ValueError, and changes no copy."""
    v = t.variable(START)
    t.expect_raises(ValueError, lambda: v.assign(START[:1]), "the assignment")
    t.expect_on_each_replica(t.copies(v), START, "the copies afterwards")


@check(
    "on_write.slice",
    documented("tf.Variable.__getitem__, tf.VariableSynchronization, tf.VariableAggregation"),
    after=AGGREGATED,
    needs={TENSORFLOW},
    modes=ONLY_EAGER,
)
def through_a_slice(t: Trial) -> None:
    """An assignment to a slice is aggregated like any other, or refused with an error."""
    v = t.variable(START, aggregation="sum")
    values = [np.float32(r + 1) for r in range(t.replicas)]

    def assign() -> Value:
        if not hasattr(v[0], "assign"):
            raise NotImplementedError("A slice that has no `assign` refuses it too.")
        return v[0].assign(t.mine(values))

    def claim() -> None:
        t.run(assign)
        got = Replicas(copy[0] for copy in t.copies(v))
        # With one copy, the replica that writes last wins, whichever that is.
        symptoms = {
            "not aggregated": [got[0]] * t.replicas
            if got[0] in values and len(set(got)) == 1
            else values
        }
        t.expect(got, [sum(values, np.float32(0))] * t.replicas, symptoms=symptoms)

    t.unless_refused(claim)
