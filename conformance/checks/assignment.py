"""The many forms in which a program can write to a variable."""

from __future__ import annotations

import functools

import numpy as np

from distcheck.adapters.subjects.capabilities import COPIES, TENSORFLOW, VARIABLES
from distcheck.conformance.checks.on_read import filled
from distcheck.conformance.checks.support.samples import distinct, truth
from distcheck.conformance.checks.support.writes import METHODS, assigned
from distcheck.conformance.checks.variable import across
from distcheck.conformance.suite.cases import ONLY_EAGER, requiring
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.sources import convention, documented, tested
from distcheck.conformance.suite.trial import Trial, Value

check = requiring(VARIABLES)

START = np.array([100, 200, 300], "float32")


@check(
    "assignment.python_number",
    tested(
        "tf.Variable.assign",
        by="mirrored_strategy_test.py::testAssignAddMirroredVarReplicaContextWithSingleValue",
    ),
    after=["on_write.mean"],
    modes=ONLY_EAGER,
    method=METHODS,
)
def python_number(t: Trial, method: str) -> None:
    """Under MEAN, a Python number that every replica gives is applied once."""
    v = t.variable(100.0, aggregation="mean")
    t.run(lambda: getattr(v, method)(6.0))
    t.expect_on_each_replica(t.copies(v), assigned(method, START[0], np.float32(6)))


@check(
    "assignment.summed_number",
    convention("tf.VariableAggregation"),
    after=["on_write.sum"],
    modes=ONLY_EAGER,
)
def summed_number(t: Trial) -> None:
    """Under SUM, a Python number that every replica gives counts once for each, or is refused."""
    v = t.variable(100.0, aggregation="sum")

    def claim() -> None:
        t.run(lambda: v.assign_add(6.0))
        t.expect_on_each_replica(
            t.copies(v), 100.0 + 6 * t.replicas, symptoms={"it counts once in all": 106.0}
        )

    t.unless_refused(claim)


@check(
    "assignment.conversion",
    tested("tf.Variable.assign", by="vars_test.py::testAssignDtypeConversion"),
    after=["on_read.local", "on_read.add_across"],
    needs={COPIES},
    modes=ONLY_EAGER,
    method=METHODS,
    context=("replica", "cross_replica"),
)
def conversion(t: Trial, method: str, context: str) -> None:
    """A sync-on-read variable converts a Python integer that it is given to its own dtype."""
    v = t.variable(100.0, on_read=True, aggregation="mean")

    def write() -> None:
        getattr(v, method)(6)

    if context == "replica":
        t.run(write)
    else:
        t.evaluate(across(t, write))
    t.expect_on_each_replica(t.copies(v), assigned(method, START[0], np.float32(6)))


@check(
    "assignment.from_variable",
    tested("tf.Variable.assign", by="vars_test.py::testAssignOnWriteVar"),
    after=["on_write.mean"],
    needs={COPIES},
    modes=ONLY_EAGER,
    method=("assign", "assign_add"),
    context=("replica", "cross_replica"),
)
def from_variable(t: Trial, method: str, context: str) -> None:
    """The value that is assigned may be another variable of the strategy, which counts once."""
    (value,) = distinct(1)
    v, source = t.variable(START, aggregation="mean"), t.variable(value, aggregation="mean")

    def write() -> None:
        getattr(v, method)(source)

    if context == "replica":
        t.run(write)
    else:
        t.evaluate(across(t, write))
    source.assign(value * 0)
    t.expect_on_each_replica(t.copies(v), assigned(method, START, value))


@check(
    "assignment.signature",
    tested("tf.Variable.assign", by="distributed_variable_test.py::testAssignSignature"),
    after=["on_write.options", "on_read.local"],
    needs={TENSORFLOW},
    modes=ONLY_EAGER,
    sync=("on_write", "on_read"),
    context=("replica", "cross_replica"),
)
def signature(t: Trial, sync: str, context: str) -> None:
    """Assignments take `use_locking`, `name` and `read_value` by position as well as by keyword."""

    def write(v: Value, by: str) -> None:
        for method, times in [("assign", 2), ("assign_add", 4), ("assign_sub", 1)]:
            value = t.tf.constant(START * times)
            if by == "position":
                getattr(v, method)(value, True, method, False)
            else:
                getattr(v, method)(value, use_locking=True, name=method, read_value=False)

    for by in ("position", "keyword"):
        v = t.variable(START, sync == "on_read", aggregation="only_first_replica")
        if context == "replica":
            t.run(functools.partial(write, v, by))
        else:
            t.evaluate(across(t, functools.partial(write, v, by)))
        t.expect_on_each_replica(t.copies(v), START * 5, f"by {by}")


@check(
    "assignment.functions",
    convention("tf.compat.v1.assign, tf.compat.v1.assign_add, tf.compat.v1.assign_sub"),
    after=["on_write.sum"],
    needs={TENSORFLOW},
    modes=ONLY_EAGER,
    function=METHODS,
)
def functions(t: Trial, function: str) -> None:
    """`tf.compat.v1.assign` and its kin are aggregated like the methods of the same names."""
    v, values = t.variable(START, aggregation="sum"), distinct(t.replicas)
    t.run(lambda: getattr(t.tf.compat.v1, function)(v, t.mine(values)))
    t.expect_on_each_replica(t.copies(v), assigned(function, START, truth("sum", values)[0]))


@check(
    "assignment.scatter_in_step",
    documented("tf.VariableSynchronization"),
    after=["scatter.cross_replica", "scatter.aggregated"],
    needs={COPIES},
    modes=ONLY_EAGER,
    op=("update", "min", "max", "mul", "div"),
)
def scatter_in_step(t: Trial, op: str) -> None:
    """A scatter update that has no obvious sum still leaves all copies equal, or is refused."""
    tf, v = t.tf, t.variable(START, aggregation="sum")
    rows = [np.array([50 if op == "min" else 400 + r], "float32") for r in range(t.replicas)]
    at = [np.array([r % 3], "int32") for r in range(t.replicas)]

    def step() -> None:
        getattr(v, f"scatter_{op}")(tf.IndexedSlices(t.mine(rows), t.mine(at), tf.constant([3])))

    def claim() -> None:
        t.run(step)
        copies = t.copies(v)
        equal = Replicas(np.array_equal(x, copies[0]) for x in copies)
        t.expect_on_each_replica(equal, True, "equals replica 0's")

    t.unless_refused(claim)


@check(
    "assignment.update_on_read",
    tested(
        "StrategyExtended.update", by="distributed_variable_test.py::testStrategyExtendedUpdate"
    ),
    after=["update.arguments", "on_read.local"],
    needs={COPIES},
    modes=ONLY_EAGER,
)
def update_on_read(t: Trial) -> None:
    """`update` acts on each copy of a sync-on-read variable: nothing is summed or split."""
    values = distinct(t.replicas)
    v = filled(t, "sum", values)
    t.strategy.extended.update(v, lambda copy, x: copy.assign(copy.value() * 2 + x), (START,))
    t.expect(t.copies(v), [x * 2 + START for x in values])


@check(
    "assignment.read_in_update",
    convention("StrategyExtended.update"),
    after=["assignment.update_on_read"],
    needs={COPIES},
    modes=ONLY_EAGER,
)
def read_in_update(t: Trial) -> None:
    """Inside `update`, a sync-on-read variable reads as its copy on that device."""
    values = distinct(t.replicas)
    v = filled(t, "sum", values)
    t.strategy.extended.update(v, lambda copy: copy.assign_add(v.read_value()))
    t.expect(t.copies(v), [x * 2 for x in values])
