"""What the caller of `run` has set for its thread: summary defaults, and scopes of all kinds.

A strategy that gives each replica a thread must carry these over, and keep the replicas' apart.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distcheck.adapters.subjects.capabilities import (
    EAGER,
    FUNCTION,
    GRAPH,
    MERGE_CALL,
    SCOPE,
    TENSORFLOW,
)
from distcheck.conformance.suite.cases import NOT_XLA, ONLY_EAGER, check
from distcheck.conformance.suite.sources import convention, tested
from distcheck.conformance.suite.trial import Trial, Value

RUN = ["run.result"]
WRITER = ["caller.summary_writer"]
IN_A_GRAPH = (FUNCTION, GRAPH)
"""Eagerly, TensorFlow promises nothing about name scopes, and MirroredStrategy drops them."""


@contextmanager
def logging(t: Trial) -> Iterator[tuple[Value, dict[str, list[int]]]]:
    """Gives a writer and, once it is left, the steps at which any worker recorded each tag."""
    tf = t.tf
    steps: dict[str, list[int]] = {}
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder)
        t.fetch(writer.init())
        try:
            yield writer, steps
        finally:
            tf.summary.experimental.set_step(None)
        t.fetch(writer.flush())
        found = [
            (entry.tag, event.step)
            for path in Path(folder).iterdir()
            for event in tf.compat.v1.train.summary_iterator(str(path))
            for entry in event.summary.value
        ]
    for tag, step in sorted({(tag, step) for own in t.exchange(found) for tag, step in own}):
        steps.setdefault(tag, []).append(step)


@check(
    "caller.summary_writer",
    convention("tf.summary.SummaryWriter.as_default, Strategy.run"),
    after=RUN,
    modes=NOT_XLA,
)
def summary_writer(t: Trial) -> None:
    """A summary that is written inside `run` goes to the caller's default writer."""
    with logging(t) as (writer, steps), writer.as_default():
        t.run(lambda: t.tf.summary.write("loss", 1.0, step=3))
    t.expect(steps, {"loss": [3]}, "steps recorded", symptoms={"nothing is recorded": {}})


@check(
    "caller.summary_step",
    convention("tf.summary.experimental.set_step, Strategy.run"),
    after=[*WRITER, "on_write.cross_replica"],
    by=("set_step", "as_default"),
)
def summary_step(t: Trial, by: str) -> None:
    """Inside `run` the default step is the caller's, and follows it if it is a variable."""
    summary, counter = t.tf.summary, t.variable(5, dtype="int64", trainable=False)
    step = t.step(lambda: summary.write("loss", 1.0))
    with logging(t) as (writer, steps):
        if by == "set_step":
            summary.experimental.set_step(counter)
        with writer.as_default(counter if by == "as_default" else None):
            step()
            counter.assign(8)
            step()
    t.expect(
        steps, {"loss": [5, 8]}, "steps recorded", symptoms={"the step is frozen": {"loss": [5]}}
    )


@check(
    "caller.record_if",
    convention("tf.summary.record_if, Strategy.run"),
    after=WRITER,
    condition=("bool", "tensor", "callable"),
)
def record_if(t: Trial, condition: str) -> None:
    """Inside `run`, a summary is recorded only if the caller's `record_if` condition holds."""
    tf = t.tf

    def launch(tag: str, holds: bool) -> Value:
        given = {"bool": holds, "tensor": tf.constant(holds), "callable": lambda: holds}
        with tf.summary.record_if(given[condition]):
            return t.launch(lambda: tf.summary.write(tag, 1.0, step=3))

    with logging(t) as (writer, steps), writer.as_default():
        t.collect(lambda: [launch("off", False), launch("on", True)])
    ignored = {"the condition is ignored": {"off": [3], "on": [3]}}
    t.expect(steps, {"on": [3]}, "steps recorded", symptoms=ignored)


@check(
    "caller.summary_afterwards",
    convention("tf.summary.write, Strategy.run"),
    after=["caller.summary_step", "caller.record_if"],
    modes=ONLY_EAGER,
)
def summary_afterwards(t: Trial) -> None:
    """After `run`, the caller writes summaries as before, with its own writer and step."""
    summary = t.tf.summary
    with logging(t) as (writer, steps), logging(t) as (other, _), writer.as_default(5):

        def step() -> Value:
            with other.as_default(8), summary.record_if(False):
                return summary.write("inside", 1.0)

        t.run(step)
        written = t.fetch(summary.write("after", 1.0))
    t.expect(t.exchange(bool(written)), [True] * t.workers, "written, by worker")
    t.expect(steps, {"after": [5]}, "steps recorded")


def open_scopes(t: Trial) -> list[str]:
    """The name scopes that the check has opened. A strategy may put its own between them."""
    return [name for name in t.tf.get_current_name_scope().split("/") if name.startswith("our_")]


@check(
    "caller.name_scope",
    tested("tf.name_scope, Strategy.run", by="mirrored_strategy_test.py::testNameScope"),
    after=[*RUN, "merge_call.resume"],
    needs={MERGE_CALL},
    modes=IN_A_GRAPH,
)
def name_scope(t: Trial) -> None:
    """In a graph, a replica's name scope lies inside the caller's, and outlasts a `merge_call`."""
    seen: dict[str, set[str]] = {"before": set(), "after": set()}

    def step() -> None:
        with t.tf.name_scope("our_replica"):
            seen["before"].add("/".join(open_scopes(t)))
            t.context.merge_call(lambda _: None)
            seen["after"].add("/".join(open_scopes(t)))

    def call() -> None:
        with t.tf.name_scope("our_caller"):
            t.launch(step)

    t.evaluate(call)
    for when, scopes in seen.items():
        t.expect(sorted(scopes), ["our_caller/our_replica"], f"{when} merge_call")


@check(
    "caller.merge_name_scope",
    tested(
        "tf.name_scope, ReplicaContext.merge_call",
        by="mirrored_strategy_test.py::testNameScopeWithVariable",
    ),
    after=["caller.name_scope"],
    modes=IN_A_GRAPH,
)
def merge_name_scope(t: Trial) -> None:
    """In a graph, a merge function runs in the name scope from which `merge_call` was called."""
    seen: list[list[str]] = []

    def step() -> None:
        with t.tf.name_scope("our_replica"):
            t.context.merge_call(lambda _: seen.append(open_scopes(t)))

    def call() -> None:
        with t.tf.name_scope("our_caller"):
            t.launch(step)

    t.evaluate(call)
    t.expect(seen[-1], ["our_caller", "our_replica"], "name scopes")


@check(
    "caller.variable_scope",
    tested(
        "tf.compat.v1.variable_scope, Strategy.run",
        by="mirrored_variable_test.py::testWithGetVariableAndVariableScope",
    ),
    after=["variable.in_run"],
    needs={TENSORFLOW},
    modes=(EAGER, GRAPH),
)
def variable_scope(t: Trial) -> None:
    """Inside `run`, `get_variable` names its variable after the caller's variable scope."""
    v1, names = t.tf.compat.v1, set()

    def step() -> None:
        with v1.variable_scope("layer"):
            names.add(v1.get_variable("weights", [1], initializer=v1.zeros_initializer()).name)

    with t.strategy.scope(), v1.variable_scope("model"):
        t.run(step)
    t.expect(sorted(names), ["model/layer/weights:0"], "names")


@check(
    "caller.merge_variable_scope",
    convention("tf.compat.v1.variable_scope, ReplicaContext.merge_call"),
    after=["caller.variable_scope", "merge_call.once"],
    needs={TENSORFLOW, MERGE_CALL},
    modes=(EAGER, GRAPH),
)
def merge_variable_scope(t: Trial) -> None:
    """A merge function runs in the variable scope from which `merge_call` was called."""
    v1, seen = t.tf.compat.v1, []

    def step() -> None:
        with v1.variable_scope("optimizer"):
            t.context.merge_call(lambda _: seen.append(v1.get_variable_scope().name))

    t.run(step)
    t.expect(seen, ["optimizer"], "the variable scope")


@check(
    "caller.creator_stack",
    tested(
        "tf.variable_creator_scope, Strategy.run",
        by="mirrored_strategy_test.py::testCreatorStacksAreThreadLocal",
    ),
    after=["variable.creator", "merge_call.resume"],
    needs={MERGE_CALL},
    modes=(EAGER, GRAPH),
)
def creator_stack(t: Trial) -> None:
    """A replica's variable creator is stacked on the caller's, and no other replica meets it."""
    tf, routes = t.tf, set()

    def step() -> None:
        def sign(create: Callable[..., list[Any]], **options: Any) -> list[Any]:
            return [*create(**options), sign]

        with tf.variable_creator_scope(sign):
            t.context.merge_call(lambda _: None)  # By now every replica has entered its scope.
            whose = {callers: "the caller's", sign: "its own"}
            routes.add(", ".join(whose.get(creator, "another's") for creator in tf.Variable(1.0)))
            t.context.merge_call(lambda _: None)

    def callers(create: Callable[..., Any], **options: Any) -> list[Any]:
        """In place of a variable, gives the list of the creators that were asked for it."""
        return [callers]

    with t.strategy.scope(), tf.variable_creator_scope(callers):
        t.run(step)
    t.expect(sorted(routes), ["the caller's, its own"], "creators that a replica meets")


@check(
    "caller.device_scope",
    convention("tf.device, Strategy.run"),
    after=RUN,
    needs={TENSORFLOW, SCOPE},
    modes=(EAGER, FUNCTION),
)
def device_scope(t: Trial) -> None:
    """The caller's `tf.device` does not move the replicas, and still holds after `run`."""
    tf, seen = t.tf, {}

    def here() -> str:
        return str(tf.identity(1.0).device)

    def replicas() -> list[str]:
        devices: list[str] = []
        t.launch(lambda: devices.append(here()))
        return sorted(devices)

    def call() -> None:
        seen["usual"] = replicas()
        with tf.device("/cpu:0"):
            seen.update(before=[here()], scoped=replicas(), after=[here()])

    t.evaluate(call)
    t.expect(seen["scoped"], seen["usual"], "the replicas' devices")
    t.expect(seen["after"], seen["before"], "the caller's device")
