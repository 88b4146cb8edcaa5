"""The generated programs that save and restore variables."""

from __future__ import annotations

import contextlib
import tempfile

import numpy as np

from distcheck.conformance.checks.generated.choices import Choices, Compared, Program, table_of
from distcheck.conformance.checks.generated.state import (
    as_promised,
    declared,
    first_value,
    write,
    written,
)
from distcheck.conformance.checks.generated.values import arrays, by_value
from distcheck.conformance.checks.support.samples import Array, truth
from distcheck.conformance.checks.support.writes import AGGREGATIONS, METHODS
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.trial import Trial, Value


def _is_on_read(value: Choices) -> bool:
    return bool(value["synchronization"] == "on_read")


def _saved_value(t: Trial, value: Choices) -> Array:
    """A sum over the replicas is shared out among their copies, which must leave no remainder."""
    first = first_value(value)
    if _is_on_read(value) and value["aggregation"] == "sum":
        return np.asarray(first * first.dtype.type(t.replicas))
    return first


def _read(t: Trial, values: list[Choices], variables: list[Value]) -> list[Replicas]:
    """On each replica, or for a sync-on-read variable, across them."""
    owns = by_value(t.run(lambda: [v.read_value() for v in variables]), values)
    across = by_value(t.collect(lambda: [v.read_value() for v in variables]), values)
    return [across[n] if _is_on_read(value) else owns[n] for n, value in enumerate(values)]


def _after_restoring(t: Trial, values: list[Choices], variables: list[Value]) -> list[Compared]:
    """The variables must hold their saved values, and then aggregate an update as they did."""
    values, restored = as_promised(t, values), _read(t, values, variables)
    write(t, values, variables)
    compared = []
    for value, before, after in zip(values, restored, _read(t, values, variables), strict=True):
        saved = _saved_value(t, value)
        updated, bound = written(t, value, saved)
        if _is_on_read(value) and value["aggregation"] == "mean":  # Each read rounds anew.
            bound += truth("mean", [abs(saved) + abs(x) for x in arrays(value, t.replicas)])[1]
        got = Replicas({"restored": x, "updated": y} for x, y in zip(before, after, strict=True))
        stated = {"restored": saved, "updated": updated}
        compared.append(Compared(got, [stated] * t.replicas, bound))
    return compared


def _to_be_saved(t: Trial, value: Choices) -> Value:
    saved = _saved_value(t, value)
    if value["saved_by"] == "the_strategy":
        variable = t.variable(saved, _is_on_read(value), aggregation=value["aggregation"])
        variable.assign(saved)  # The copies of a sum each begin with the whole of it.
        return variable
    return t.tf.Variable(saved, **declared(t, value))


def checkpoint(t: Trial, values: list[Choices]) -> list[Compared]:
    names = [f"value_{n}" for n in range(len(values))]
    saved = {name: _to_be_saved(t, value) for name, value in zip(names, values, strict=True)}
    targets = {when: t.tf.train.Checkpoint() for when in _WHEN}

    def make(is_deferred: bool) -> None:
        for name, value in zip(names, values, strict=True):
            if (value["restored"] == "deferred") == is_deferred:
                ones = np.ones_like(first_value(value))
                variable = t.variable(ones, _is_on_read(value), aggregation=value["aggregation"])
                setattr(targets[value["restored"]], name, variable)

    with tempfile.TemporaryDirectory() as folder:
        path = t.tf.train.Checkpoint(**saved).write(f"{folder}/checkpoint")
        make(is_deferred=False)
        for when, target in targets.items():
            with t.strategy.scope() if when == "in_scope" else contextlib.nullcontext():
                target.read(path).expect_partial()
        make(is_deferred=True)
    pairs = zip(names, values, strict=True)
    return _after_restoring(t, values, [getattr(targets[v["restored"]], name) for name, v in pairs])


def saved_model(t: Trial, values: list[Choices]) -> list[Compared]:
    module = t.tf.Module()
    module.kept = [_to_be_saved(t, value) for value in values]
    with tempfile.TemporaryDirectory() as folder:
        t.tf.saved_model.save(module, folder)
        with t.strategy.scope():
            loaded = t.tf.saved_model.load(folder)
    return _after_restoring(t, values, list(loaded.kept))


_WHEN = ("outside", "in_scope", "deferred")
_SAVES = table_of(
    "shape",
    aggregation=AGGREGATIONS,
    method=METHODS,
    saved_by=("one_replica", "the_strategy"),
    synchronization=("on_write", "on_read"),
)
CHECKPOINT = Program({**_SAVES, "restored": _WHEN}, checkpoint, eager_count=10, traced_count=0)
SAVED_MODEL = Program(_SAVES, saved_model, eager_count=4, traced_count=0)
