"""`equiv` inside a user's own test."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.equiv.causes import allowable, forbiddable
from distcheck.conformance.equiv.comparison import Comparison
from distcheck.conformance.equiv.request import STEPS, SUBJECT, Request, synchronous_subject
from distcheck.reports.common.text import printable
from distcheck.reports.equiv import terminal as equiv_terminal


def assert_equivalent(
    fn: Callable[..., Any],
    *,
    replicas: int | None = None,
    subject: str = SUBJECT,
    steps: int = STEPS,
    allow: Iterable[str] | str = (),
    forbid: Iterable[str] | str = (),
    network: bool = False,
    sandbox: bool = True,
) -> None:
    """Asserts that the program that `fn` builds trains the same on `replicas` replicas as on one.

    `fn` returns what `distcheck equiv FILE:NAME` expects of NAME. It is called in other processes.
    `network=True` is `--network`, and `sandbox=False` is `--no-sandbox`.
    Raises AssertionError with the findings, or RuntimeError if there could be no verdict.
    """
    __tracebackhide__ = True
    if not callable(fn):
        raise TypeError(f"fn must be a function that builds the program, not {type(fn).__name__}")
    for name, count in ("replicas", 1 if replicas is None else replicas), ("steps", steps):
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{name} must be a whole number from 1, not {count!r}")
    label = getattr(fn, "__qualname__", type(fn).__name__)
    allow, forbid = (
        [names] if isinstance(names, str) else list(names) for names in (allow, forbid)
    )
    try:
        allowed, forbidden = frozenset(map(allowable, allow)), frozenset(map(forbiddable, forbid))
        file, name, pickled = _for_the_workers(fn)
        chosen = synchronous_subject(subject, replicas)
        request = Request(
            label,
            file,
            name,
            chosen,
            replicas,
            steps,
            allow=allowed,
            forbid=forbidden,
            pickled=pickled,
            network=network,
            sandbox=sandbox,
        )
        report = Comparison(request).run_or_interrupt()
        if report.verdict == "unknown":
            raise CannotRun(report.reason)
    except CannotRun as error:
        raise RuntimeError(printable(f"distcheck could not check {label}: {error}")) from None
    except Exception as error:  # An AssertionError of ours must not pass for a verdict.
        raise RuntimeError(f"this is a fault of distcheck, and says nothing of {label}") from error
    if report.verdict == "differs":
        raise AssertionError(
            f"{report.headline}.\n\n{equiv_terminal.render(report, verbose=True).plain}"
        )


def _for_the_workers(fn: Callable[..., Any]) -> tuple[str, str, bytes]:
    """Returns a file and a name in it, or else the function itself as bytes."""
    # To import the main program would run it, and so this assertion, again.
    if inspect.isfunction(fn) and fn.__module__ != "__main__" and "<" not in fn.__qualname__:
        return *Address.of(fn), b""
    try:
        return getattr(getattr(fn, "__code__", None), "co_filename", ""), "", cloudpickle.dumps(fn)
    except Exception as error:
        raise CannotRun(
            f"it cannot be sent to another process ({error}). Define it at the top level of a file"
        ) from None


__unittest = True  # unittest then leaves this module's frames out of a failure.
