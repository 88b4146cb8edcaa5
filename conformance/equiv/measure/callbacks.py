"""Lets the callbacks of both sides act between steps, and compares what they change."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from distcheck.adapters.probe.archive import Archive, Array
from distcheck.adapters.probe.protocol import CallbacksRan, Failed, Kind, RunCallbacks
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.measure.arrays import as_floats, distance, norm
from distcheck.conformance.equiv.measure.measurements import (
    CallbackChange,
    CallbackMeasurement,
    Measurement,
)
from distcheck.conformance.equiv.measure.rounding import storage_error
from distcheck.conformance.equiv.measure.training import Training
from distcheck.conformance.equiv.setup.side import Side, SideFailed
from distcheck.reports.equiv.model import Omission

_TOLERANCE = 1e-3
"""A callback may compute with a logged value, which the sides round differently."""


def measure(training: Training, epoch: int, index: int, number: int) -> Iterator[Measurement]:
    """Calls the callbacks as before the batch with this `index`, which is step `number`."""
    sides = training.sides
    baseline_reply, (on_baseline, *other_ranks) = _run(training, sides.baseline, epoch, index)
    subject_reply, on_subject = _run(training, sides.subject, epoch, index)
    for hook, error in subject_reply.raised.items():
        if hook not in baseline_reply.raised:
            raise SideFailed(sides.subject, Failed(text=f"{hook} raises {error}"))
        note = f"{hook} was left out, as it raises {sides.baseline.where_it_runs} too: {error}"
        omission = Omission(kind="callback", text=f"the callback {hook}, which raised")
        yield Measurement(sides=sides, notes=(note,), omissions=(omission,))

    changes = []
    keys = [
        key
        for key in sides.variables
        if any(archive.get(key) for archive in (on_baseline, *on_subject))
    ]
    for key in keys:
        before, location = training.state.get(key)[0], subject_reply.set_at.get(key, Location())
        if before.shape or sides.variables[key].kind is Kind.WEIGHT:
            copies = [copy for archive in on_subject for copy in archive.get(key) or [before]]
            change = _compare(training, key, copies, _value(on_baseline, key, before), location)
        else:  # It is a setting, such as a rate. The step shows whether it has the same effect.
            change = _rates_of_the_workers(training, key, on_baseline, on_subject, location)
            for side, archive in (sides.baseline, on_baseline), (sides.subject, on_subject[0]):
                side.own_values.setdefault(key, before.item())
                if values := archive.get(key):
                    side.own_values[key] = values[0].item()
        if change and key not in training.changed_by_callbacks:
            training.changed_by_callbacks.add(key)
            changes.append(change)
    if set(keys) - set(sides.baseline.own_values):
        training.enter(training.altered_state(lambda key, old: _value(on_baseline, key, old)))
    for archive in (on_baseline, *other_ranks, *on_subject):
        archive.remove()
    yield CallbackMeasurement(sides=sides, step=number, changes=changes)


def choose_settings(training: Training, side: Side, index: int) -> None:
    """Lets a new side's callbacks choose its settings, such as its rate, for the first step."""
    _, archives = _run(training, side, 0, index)
    for key in side.own_values:
        if values := archives[0].get(key):
            side.own_values[key] = values[0].item()
    for archive in archives:
        archive.remove()


def _run(
    training: Training, side: Side, epoch: int, index: int
) -> tuple[CallbacksRan, list[Archive]]:
    """The archives have the new values of the variables that the callbacks have changed."""
    state, out = str(training.state.path), side.new_path()
    request = RunCallbacks(
        state=state, own_values=side.own_values, epoch=epoch, step=index, out=out
    )
    return side.ask(request, CallbacksRan)[0], side.archives(out)


def _value(changed: Archive, key: str, before: Array) -> Array:
    values = changed.get(key)
    return values[0] if values else before


def _rates_of_the_workers(
    training: Training,
    key: str,
    on_baseline: Archive,
    on_subject: list[Archive],
    location: Location,
) -> CallbackChange | None:
    """Every worker takes its steps with the first one's rate, so no step shows if theirs differ."""
    if not training.sides.variables[key].is_rate:
        return None
    before = float(training.sides.subject.own_values[key])
    rates = [float(_value(archive, key, np.asarray(before))) for archive in on_subject]
    if np.allclose(rates, rates[0], rtol=_TOLERANCE, atol=0):
        return None
    expected = float(_value(on_baseline, key, np.asarray(before)))
    return CallbackChange(
        label=training.sides.variables[key].label,
        location=location,
        subject_norm=abs(rates[0] - before),
        baseline_norm=abs(expected - before),
        distance=max(rates) - min(rates),
        copies_differ=True,
        factor=None,
    )


def _compare(
    training: Training, key: str, copies: list[Array], value: Array, location: Location
) -> CallbackChange | None:
    before, variable = as_floats(training.state.get(key)[0]), training.sides.variables[key]
    expected = as_floats(value) - before
    changes = [as_floats(copy) - before for copy in copies]
    tolerance = _TOLERANCE * norm(expected) + storage_error(variable, before)
    apart = max(distance(change, expected) for change in changes)
    if apart <= tolerance:
        return None
    factor = float(np.vdot(changes[0], expected)) / (norm(expected) ** 2 or 1)
    is_a_multiple = distance(changes[0], factor * expected) <= tolerance * max(factor, 1)
    return CallbackChange(
        label=variable.label,
        location=location,
        subject_norm=norm(changes[0]),
        baseline_norm=norm(expected),
        distance=apart,
        copies_differ=any(distance(change, changes[0]) > tolerance for change in changes),
        factor=factor if is_a_multiple else None,
    )
