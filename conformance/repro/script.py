"""Writes the script for one case on one subject."""

from __future__ import annotations

import pprint
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from distcheck.adapters import builtin, loading
from distcheck.adapters.live import device_count
from distcheck.adapters.modes import EXECUTORS
from distcheck.adapters.subjects import CannotRun, Subject
from distcheck.conformance.cases import Case
from distcheck.conformance.repro.bundle import Symbol, bundle
from distcheck.conformance.repro.standalone import reproduce
from distcheck.conformance.trial import Trial
from distcheck.reports.values import printable

_SCRIPT = """\
{header}

{definitions}


if __name__ == "__main__":
    import tensorflow as tf

    strategy = {strategy}
    executor = {executor}(tf)
    trial = Trial(strategy, executor, {mode!r})
{twin}    raise SystemExit(reproduce(lambda t: {call}, trial, executor{with_twin}))
"""


def _symbol(definition: Callable[..., Any]) -> Symbol:
    return Symbol(definition.__module__, definition.__name__)


def script(subject: Subject, case: Case, twin: Sequence[Any] = ()) -> str:
    """`twin` holds the twin's values, for a check that states none."""
    if not subject.real:
        raise CannotRun(
            f"a repro needs only TensorFlow, and {subject.name} is part of distcheck: "
            f"choose {subject.name.replace('ref.', 'tf.')}"
        )
    helpers: list[Callable[..., Any]]
    if subject.factory:
        helpers, strategy = [loading.load], f"load({subject.factory!r})()"
    else:
        build = builtin.BUILTINS[subject.name].build
        devices = builtin.gpus if subject.gpu else builtin.logical_cpus
        helpers = [build, devices]
        strategy = f"{build.__name__}(tf, {devices.__name__}(tf, {device_count(subject)}))"
    executor = EXECUTORS[case.mode]
    check = Symbol(*case.check.address.rsplit(":", 1))
    helpers += [Trial, executor, reproduce]
    definitions, name = bundle(check, [_symbol(helper) for helper in helpers])
    arguments = "".join(f", {key}={value!r}" for key, value in case.parameters.items())
    header = [
        f"{case.id} on {subject.name}, in mode {case.mode}.",
        case.check.text,
        f"The check is `{name}`. This script exits 0 if it holds.",
    ]
    lines = (line for text in header for line in textwrap.wrap(printable(text), 96))
    values = textwrap.indent(f"twin = {pprint.pformat(list(twin), compact=True)}\n", "    ")
    return _SCRIPT.format(
        header="\n".join(f"# {line}" for line in lines),
        definitions=definitions,
        strategy=strategy,
        executor=executor.__name__,
        mode=case.mode,
        call=f"{name}(t{arguments})",
        twin=values if twin else "",
        with_twin=", twin" if twin else "",
    )
