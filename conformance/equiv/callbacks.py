"""Lets the callbacks of both sides act between steps, and compares what they change."""

from __future__ import annotations

import numpy as np

from distcheck.adapters.probe.archive import Archive, Array
from distcheck.adapters.probe.protocol import CallbacksRan, Failed, Kind, RunCallbacks
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.experiment import stored_rounding
from distcheck.conformance.equiv.findings import Findings
from distcheck.conformance.equiv.locating.places import Place
from distcheck.conformance.equiv.outcomes import changed, distance, size, wide
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.remedies import Slip
from distcheck.conformance.equiv.sides import Side, SideFailed

_LOGS_DIFFER = 1e-3
"""A callback may compute with a logged value, which the sides round differently."""


def run(pair: Pair, findings: Findings, epoch: int, step: int, number: int) -> None:
    ours, baseline = _ask(pair, pair.baseline, epoch, step)
    theirs, subject = _ask(pair, pair.subject, epoch, step)
    for hook, error in theirs.raised.items():
        if hook not in ours.raised:
            raise SideFailed(pair.subject, Failed(text=f"{hook} raises {error}"))
        findings.leave_unchecked(f"the callback {hook}, which raised")
        findings.note(f"{hook} was left out, as it raises {pair.baseline.setting} too: {error}")

    keys = [key for key in pair.variables if baseline[0].get(key) or subject[0].get(key)]
    for key in keys:
        before = pair.state.get(key)[0]
        if before.shape or pair.variables[key].kind is Kind.WEIGHT:
            copies = [copy for archive in subject for copy in archive.get(key) or [before]]
            value, spot = (baseline[0].get(key) or [before])[0], theirs.set_at.get(key, Location())
            _compare(pair, findings, key, copies, value, number, spot)
        else:  # It is a setting, such as a rate. The step shows whether it has the same effect.
            for side, archives in (pair.baseline, baseline), (pair.subject, subject):
                values = archives[0].get(key)
                side.own[key] = values[0].item() if values else side.own.get(key, before.item())
    if set(keys) - set(pair.baseline.own):
        path = pair.baseline.path()
        pair.enter(changed(pair.state, path, lambda key, old: (baseline[0].get(key) or [old])[0]))
    for archive in (*baseline, *subject):
        archive.remove()


def let_set_up(pair: Pair, side: Side, step: int) -> None:
    """Lets a new side's callbacks choose its settings, such as its rate, for the first step."""
    archives = _ask(pair, side, 0, step)[1]
    side.own |= {key: values[0].item() for key in side.own if (values := archives[0].get(key))}
    for archive in archives:
        archive.remove()


def _ask(pair: Pair, side: Side, epoch: int, step: int) -> tuple[CallbacksRan, list[Archive]]:
    state, out = str(pair.state.path), side.path()
    request = RunCallbacks(state=state, own_values=side.own, epoch=epoch, step=step, out=out)
    return side.ask(request, CallbacksRan)[0], side.archives(out)


def _compare(
    pair: Pair,
    findings: Findings,
    key: str,
    copies: list[Array],
    value: Array,
    number: int,
    spot: Location,
) -> None:
    before, variable = wide(pair.state.get(key)[0]), pair.variables[key]
    changes, change = [wide(copy) - before for copy in copies], wide(value) - before
    tolerance = _LOGS_DIFFER * size(change) + stored_rounding(variable, before)
    apart = max(distance(other, change) for other in changes)
    if apart <= tolerance or key in findings.in_callbacks:
        return
    findings.in_callbacks.add(key)
    factor = float(np.vdot(changes[0], change)) / (size(change) ** 2 or 1)
    cause, evidence = "unexplained", []
    here, there = pair.names
    if any(distance(other, changes[0]) > tolerance for other in changes):
        cause = "drift"
    elif distance(changes[0], factor * change) <= tolerance * max(factor, 1):
        cause, evidence = "update-scale", [f"It is {factor:.4g} times the value {there}."]
    seen = (
        f"Before this step, a callback changes it by a norm of {size(changes[0]):.4g} "
        f"{here}, and of {size(change):.4g} {there}."
    )
    name = f"the change of {variable.label}"
    if earlier := next((f for f in findings.found if f.cause == cause and f.step == number), None):
        earlier.also.append(name)
    else:
        details = {"evidence": [seen, *evidence], "effect": apart / (size(change) or apart)}
        place = Place(spot, f"a callback changes it otherwise {here}", Slip.CALLBACK)
        findings.add(cause, "training", place, None, step=number, variable=name, **details)
