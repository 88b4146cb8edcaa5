"""Reads off a user's function which arguments it takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.kernels.tasks import OPS

WORLD_SIZE_NAMES = ("ranks", "size", "world_size")


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # It is compiled, and does not say.
        return [inspect.Parameter("first", inspect.Parameter.POSITIONAL_ONLY)]


def world_size_names(parameters: list[inspect.Parameter]) -> list[str]:
    """Those that get the rank count. With a default, a `size` may be that of something else."""
    return [p.name for p in parameters[1:] if p.name in WORLD_SIZE_NAMES and p.default is p.empty]


def by_keyword(
    function: Callable[..., Any], parameters: list[inspect.Parameter]
) -> Callable[..., Any]:
    """Lets `op` and `root` be passed by keyword, even where the function takes them by position."""
    positional = [p.name for p in parameters[1:] if p.kind is p.POSITIONAL_ONLY]

    def call(first: Any, **options: Any) -> Any:
        leading = [options.pop(name) for name in positional if name in options]
        return function(first, *leading, **options)

    return call


def takes(
    name: str, parameters: list[inspect.Parameter], offered: Collection[str], forms: str
) -> frozenset[str]:
    """Returns which of the `offered` arguments a function has, if it needs no others."""
    if not parameters or parameters[0].kind > inspect.Parameter.VAR_POSITIONAL:
        raise CannotRun(f"{name} takes no positional argument. {forms}")
    for p in parameters[1:]:
        optional = p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if not optional and p.name not in {*offered} - {"out"}:
            raise CannotRun(f"{name} needs `{p.name}`, which has no default. {forms}")
    return frozenset(p.name for p in parameters[1:] if p.name in offered)


def ops_to_try(name: str, asked: Sequence[str], *, takes_op: bool) -> Sequence[str]:
    """Of a kernel that reduces. Without a parameter `op` it computes one, by default the sum."""
    if not takes_op and len(asked) > 1:
        raise CannotRun(f"{name} has no parameter `op`, so it computes one op: give --op once")
    return asked or (OPS if takes_op else OPS[:1])
