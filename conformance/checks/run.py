"""`run`, and the distributed values that go into it and come out."""

from __future__ import annotations

from typing import Any

import numpy as np

from distcheck.adapters.subjects.capabilities import (
    LOCAL_REPLICAS,
    REPLICA_CALLS,
    SEVERAL_REPLICAS,
    TENSORFLOW,
)
from distcheck.conformance.checks.support.samples import (
    COMMON,
    DELICATE,
    RARE,
    Array,
    delicate,
    distinct,
    marks,
    non_finite,
    uneven,
)
from distcheck.conformance.checks.support.structures import STRUCTURES, build, leaf_shape
from distcheck.conformance.suite.cases import (
    EVERY_MODE,
    NOT_XLA,
    ONLY_EAGER,
    TRACED,
    WITH_INNER,
    WITH_XLA,
    check,
)
from distcheck.conformance.suite.sources import convention, documented, tested
from distcheck.conformance.suite.trial import Trial, Value


@check(
    "run.every_replica",
    documented("Strategy.run, Strategy.num_replicas_in_sync"),
    needs={REPLICA_CALLS},
)
def every_replica(t: Trial) -> None:
    """`run` calls its function once on each of the `num_replicas_in_sync` replicas."""
    calls: list[None] = []
    t.evaluate(lambda: t.strategy.run(lambda: calls.append(None)) and None)
    t.expect(sum(t.exchange(len(calls))), t.replicas, "calls of the function")


@check(
    "run.replica_id",
    documented("ReplicaContext.replica_id_in_sync_group"),
    after=["run.every_replica"],
)
def replica_id(t: Trial) -> None:
    """The replicas have the ids 0 to n - 1, each once, as int32 tensors."""
    if t.mode == "eager":
        seen: list[Any] = []
        t.strategy.run(lambda: seen.append(t.fetch(t.context.replica_id_in_sync_group)))
        ids = [replica for worker in t.exchange(seen) for replica in worker]
    else:
        ids = t.run(lambda: t.context.replica_id_in_sync_group + 0)
    t.expect(np.sort(ids), np.arange(t.replicas, dtype="int32"), "the ids, sorted")


@check(
    "run.result",
    documented("Strategy.run, Strategy.experimental_local_results"),
    after=["run.replica_id"],
    modes=EVERY_MODE,
)
def result(t: Trial) -> None:
    """`experimental_local_results` gives what each replica returned, in the order of their ids."""
    t.expect(t.run(lambda: t.mine(distinct(t.replicas))), distinct(t.replicas))


RUN = ["run.result"]
GLOSSARY = "the glossary of tf.distribute"


@check(
    "run.result_values",
    documented("Strategy.run"),
    after=RUN,
    dtype=(*COMMON, *RARE, "bool", "string"),
)
def result_values(t: Trial, dtype: str) -> None:
    """Values of any dtype come out of `run`, and go back in, unchanged."""
    if dtype == "string":
        values = [np.array([b"replica", b"%d" % r], object) for r in range(t.replicas)]
    else:
        values = delicate(t.replicas, dtype) if dtype in DELICATE else marks(t.replicas, dtype)
    t.expect(t.collect(lambda: t.launch(t.tf.identity, t.spread(values))), values)


@check(
    "run.result_shapes",
    documented("Strategy.run"),
    after=RUN,
    rows=("falling", "last_empty", "even"),
)
def result_shapes(t: Trial, rows: str) -> None:
    """Replicas may take and return tensors of different shapes, NaN and infinity included."""
    values = uneven(t.replicas, rows, (2,)) if rows != "even" else non_finite(t.replicas)
    t.expect(t.collect(lambda: t.launch(t.tf.identity, t.spread(values))), values)


@check(
    "run.result_structure",
    documented("Strategy.run"),
    after=RUN,
    modes=WITH_INNER,
    structure=STRUCTURES,
)
def result_structure(t: Trial, structure: str) -> None:
    """The result of `run` has the structure that the function returned."""

    def part(index: int) -> list[Array]:
        return distinct(t.replicas, leaf_shape(index), salt=index)

    forms: list[str] = []

    def launch() -> Value:
        merged = t.launch(lambda: build(structure, lambda i: t.mine(part(i))))
        forms.append(type(merged).__name__)
        return merged

    by_replica = zip(*map(part, range(3)), strict=True)
    t.expect(t.collect(launch), [build(structure, own.__getitem__) for own in by_replica], "parts")
    t.expect(forms[0], type(build(structure, str)).__name__, "the result's type")


@check("run.no_result", documented(f"Strategy.run, {GLOSSARY}"), after=RUN, modes=ONLY_EAGER)
def no_result(t: Trial) -> None:
    """Where the function returns None, so does `run`."""
    t.expect(t.launch(lambda: None), None, "the result")
    t.expect(t.launch(lambda: (None, t.mine(marks(t.replicas))))[0], None, "inside a tuple")


@check("run.args", documented("Strategy.run"), after=RUN, modes=EVERY_MODE)
def args(t: Trial) -> None:
    """Each replica receives its own part of every per-replica argument, in their order."""
    a, b, c = (distinct(t.replicas, salt=salt) for salt in range(3))
    got = t.collect(
        lambda: t.launch(lambda x, y, z: (x + 0, y * 2, z - x), *map(t.spread, (a, b, c)))
    )
    t.expect(got, [(x, y * 2, z - x) for x, y, z in zip(a, b, c, strict=True)])


@check("run.kwargs", documented("Strategy.run"), after=["run.args"], modes=EVERY_MODE)
def kwargs(t: Trial) -> None:
    """Keyword arguments reach the function by name, and per-replica ones are unpacked too."""
    a, b, c = (distinct(t.replicas, salt=salt) for salt in range(3))

    def step(x: Value, z: Value = 0.0, y: Value = 0.0) -> Value:
        return x + 10 * y + 100 * z

    got = t.collect(lambda: t.launch(step, t.spread(a), y=t.spread(b), z=t.spread(c)))
    t.expect(got, [x + 10 * y + 100 * z for x, y, z in zip(a, b, c, strict=True)])


@check("run.python_args", convention("Strategy.run"), after=["run.kwargs"])
def python_args(t: Trial) -> None:
    """A Python number reaches every replica, by position or by keyword."""
    values = distinct(t.replicas)

    def step(shift: float = 0.0, scale: float = 1.0) -> Value:
        return t.mine(values) * scale + shift

    t.expect(t.run(step, 100.0, scale=2.0), [x * 2 + 100 for x in values], "x * scale + shift")


@check(
    "run.nested_args",
    documented("Strategy.run"),
    after=["run.kwargs", "run.result_structure"],
    structure=STRUCTURES,
    by=("position", "keyword"),
)
def nested_args(t: Trial, structure: str, by: str) -> None:
    """Per-replica values are unpacked wherever they stand in a nested argument."""

    def echo(given: Value) -> Value:
        return t.tf.nest.map_structure(t.tf.identity, given)

    def launch() -> Value:
        given = build(structure, lambda i: t.spread(distinct(t.replicas, salt=i)))
        return t.launch(echo, given) if by == "position" else t.launch(echo, given=given)

    parts = [distinct(t.replicas, salt=i) for i in range(3)]
    t.expect(
        t.collect(launch), [build(structure, own.__getitem__) for own in zip(*parts, strict=True)]
    )


@check("run.shared_args", documented("Strategy.run"), after=["run.args"], modes=NOT_XLA)
def shared_args(t: Trial) -> None:
    """An ordinary tensor is given whole to every replica."""
    whole = distinct(1, (2 * t.replicas, 2))[0]
    got = t.collect(lambda: t.launch(lambda x: x * 2, t.tf.constant(whole)))
    t.expect_on_each_replica(got, whole * 2)


@check(
    "run.args_list", documented(f"Strategy.run, {GLOSSARY}"), after=["run.args"], modes=ONLY_EAGER
)
def args_list(t: Trial) -> None:
    """`args` may be a list as well as a tuple."""
    values = distinct(t.replicas)
    t.expect(t.unpack(t.strategy.run(t.tf.identity, [t.spread(values)])), values)


@check("run.options", documented("Strategy.run, RunOptions"), after=["run.kwargs"])
def options(t: Trial) -> None:
    """`RunOptions` change no result, and are not passed to the function."""
    values = distinct(t.replicas)
    chosen = t.tf.distribute.RunOptions(experimental_enable_dynamic_batch_size=False)
    got = t.collect(lambda: t.strategy.run(lambda x: x * 2, (t.spread(values),), options=chosen))
    t.expect(got, [x * 2 for x in values])


@check("run.repeat", documented("Strategy.run"), after=["run.args"], modes=WITH_INNER)
def repeat(t: Trial) -> None:
    """Each call of `run` sees its own function and arguments, not those of an earlier one."""
    double = t.step(lambda x: x * 2)
    for call, size in enumerate([3, 3, 3, 2, 3], 1):
        values = distinct(t.replicas, (size,), salt=call)
        t.expect(double(t.spread(values)), [x * 2 for x in values], f"call {call}")
    for factor in (3, 5):
        got = t.run(lambda factor=factor: t.mine(values) * factor)
        t.expect(got, [x * factor for x in values], f"a new function, times {factor}")


@check(
    "run.chained",
    documented("Strategy.run, Strategy.unwrap"),
    after=["run.nested_args"],
    modes=NOT_XLA,
)
def chained(t: Trial) -> None:
    """The result of one `run` can be the arguments or the keywords of the next."""

    def chain() -> Value:
        first = t.launch(lambda: t.context.replica_id_in_sync_group + 1)
        second = t.launch(lambda x: {"a": x * 2, "b": x * x}, first)
        return list(t.strategy.unwrap(t.launch(lambda b, a: a + 2 * b + 2, **second)))

    got = [x for worker in t.exchange(t.evaluate(chain)) for x in worker]
    t.expect(got, [2 * x + 2 * x * x + 2 for x in range(1, t.replicas + 1)])


@check(
    "run.replica_count",
    documented("ReplicaContext.num_replicas_in_sync"),
    after=RUN,
    modes=WITH_XLA,
)
def replica_count(t: Trial) -> None:
    """A replica context knows how many replicas are in sync."""
    got = t.run(lambda: t.tf.constant(t.context.num_replicas_in_sync))
    t.expect_on_each_replica(got, t.replicas, "num_replicas_in_sync")


@check(
    "values.local_results",
    documented("Strategy.experimental_local_results"),
    after=RUN,
    modes=ONLY_EAGER,
)
def local_results(t: Trial) -> None:
    """`experimental_local_results` returns a tuple; for an ordinary value, of just that value."""
    local = t.strategy.experimental_local_results
    t.expect(t.fetch(local(t.tf.constant([1.0, 2.0]))), ([1.0, 2.0],), "of an ordinary tensor")
    parts = local(t.spread(marks(t.replicas)))
    t.expect(type(parts).__name__, "tuple", "its type, for a result of `run`")
    t.expect(len(parts), t.local_replicas, "its length, for a result of `run`")


@check(
    "values.equal_parts",
    documented(f"Strategy.experimental_local_results, DistributedValues, {GLOSSARY}"),
    after=RUN,
    needs={SEVERAL_REPLICAS, LOCAL_REPLICAS},
)
def equal_parts(t: Trial) -> None:
    """Tensors that the replicas computed separately stay separate parts, even if they are equal."""

    def describe() -> Value:
        value = t.spread([np.float32(3)] * t.replicas)
        count = len(t.strategy.experimental_local_results(value))
        return [isinstance(value, t.tf.distribute.DistributedValues), count]

    distributed, count = t.evaluate(describe)
    t.expect(distributed, True, "is a DistributedValues")
    t.expect(count, t.replicas, "the number of parts")


FROM_FUNCTION = "Strategy.experimental_distribute_values_from_function"


@check(
    "values.context",
    documented(
        "experimental.ValueContext.replica_id_in_sync_group, "
        "experimental.ValueContext.num_replicas_in_sync"
    ),
    after=RUN,
    modes=ONLY_EAGER,
)
def value_context(t: Trial) -> None:
    """A value function is called once for each replica, and told its id and the replica count."""
    calls: list[list[int]] = []

    def value(context: Any) -> Value:
        calls.append([int(context.replica_id_in_sync_group), int(context.num_replicas_in_sync)])
        return t.tf.constant(1.0)

    t.strategy.experimental_distribute_values_from_function(value)
    everyone = sorted(call for worker in t.exchange(calls) for call in worker)
    t.expect(everyone, [[r, t.replicas] for r in range(t.replicas)], "each call's id and count")


@check(
    "values.from_function",
    documented(FROM_FUNCTION),
    after=["values.context", "run.args"],
    modes=WITH_INNER,
    rows=("even", "rising", "last_empty"),
    dtype=("float32", "float64", "int64"),
)
def from_function(t: Trial, rows: str, dtype: str) -> None:
    """Each replica receives what the value function returned for its id."""
    values = [x.astype(dtype) for x in uneven(t.replicas, rows)]
    spread = t.strategy.experimental_distribute_values_from_function(
        lambda context: t.tf.constant(values[context.replica_id_in_sync_group])
    )
    t.expect(t.unpack(spread), values, "its parts")
    t.expect(t.run(lambda x: x - t.mine(values), spread), [x * 0 for x in values], "minus own")


@check(
    "values.nested_from_function",
    tested(FROM_FUNCTION, by="values_test.py::testMakeDistributedValueNestedStructurePerReplica"),
    after=["values.from_function", "run.nested_args"],
    modes=ONLY_EAGER,
    structure=("dict", "tuple", "nested"),
)
def nested_from_function(t: Trial, structure: str) -> None:
    """A value function may return a nested structure."""

    def own(replica: int) -> Value:
        return build(structure, lambda i: distinct(t.replicas, salt=i)[replica])

    spread = t.strategy.experimental_distribute_values_from_function(
        lambda context: t.tf.nest.map_structure(
            t.tf.constant, own(context.replica_id_in_sync_group)
        )
    )
    t.expect(t.run(lambda x: x, spread), [own(r) for r in range(t.replicas)])


@check(
    "run.control_flow",
    convention("Strategy.run, tf.function"),
    after=["run.args"],
    needs={TENSORFLOW},
    modes=TRACED,
)
def control_flow(t: Trial) -> None:
    """Inside a `tf.function`, each replica follows its own Python control flow on tensors."""

    def step(x: Value) -> Value:
        while x < 10:
            x = x * 2 + 1
        return x

    starts = t.spread([np.int32(r % 2 * 20) for r in range(t.replicas)])
    got = t.unpack(t.tf.function(lambda x: t.strategy.run(step, (x,)))(starts))
    t.expect(got, [[15, 20][r % 2] for r in range(t.replicas)], "x after the loop")


@check(
    "run.replica_id_in_a_branch",
    convention("ReplicaContext.replica_id_in_sync_group, tf.cond"),
    after=["run.replica_id", "run.args"],
    needs={TENSORFLOW},
    modes=TRACED,
)
def replica_id_in_a_branch(t: Trial) -> None:
    """A replica that first asks for its id inside a traced branch can also use it afterwards."""

    def my_id() -> Value:
        return t.tf.cast(t.context.replica_id_in_sync_group, "int64") + 1

    got = t.run(lambda: t.tf.cond(t.tf.constant(True), my_id, my_id) + my_id())
    t.expect(got, [2 * (r + 1) for r in range(t.replicas)], "twice the id, counted from 1")
