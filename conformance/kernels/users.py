"""In the child: loads a user's kernel, tells a schedule from a function, and runs its cases."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.message import Message
from distcheck.adapters.user_code.address import find
from distcheck.conformance.kernels import signatures, symbols
from distcheck.conformance.kernels.arrays import array_cases
from distcheck.conformance.kernels.cases import DTYPES, KernelCase, perform
from distcheck.conformance.kernels.judge import REDUCTIONS, Kernel, options_of
from distcheck.conformance.processes.messages import CheckKernel, Heading, NextStep
from distcheck.reference.collectives import Schedule
from distcheck.reports.kernels.model import KernelResult

_FORMS = (
    "A schedule is a function of `ranks` that returns a Schedule. A kernel is a function of "
    "`values`, and perhaps `op`, that returns one array per rank. For a function of one rank's "
    "array, give --launcher."
)
_COUNT_NAMES = {"ranks", "n", "size", "world_size", "num_ranks", "n_ranks", "nranks"}
_ARRAY_NAMES = {"values", "arrays", "tensors", "inputs", "buffers", "xs"}
_IMPORT_SLOWNESS = 3


def check(request: CheckKernel) -> Iterator[Message]:
    assert request.kernel
    (origin, name), collective, timeout = request.kernel, request.collective, request.timeout
    yield NextStep(what=f"importing {origin}", seconds=timeout * _IMPORT_SLOWNESS)
    sys.argv[:] = [origin]
    sys.path.insert(0, os.getcwd())
    found = find(request.kernel)
    if isinstance(found, Schedule):
        yield Heading(text=f"a schedule for {collective}, on symbols")
        label = f"{collective}, {found.ranks!r} ranks"
        prove = functools.partial(symbols.remark, lambda _: found, collective, found.ranks, {})
        yield from perform([KernelCase("proofs", label, prove, slowness=3)], timeout)
        return
    if not callable(found):
        raise CannotRun(f"{name} has type {type(found).__name__}. {_FORMS}")
    parameters = signatures.parameters_of(found)
    function = signatures.by_keyword(found, parameters)
    first = KernelResult("first call", "with a rank count", "pass")
    yield NextStep(what=first.area, seconds=timeout, case=first)
    if _is_schedule(function, parameters):
        takes = signatures.takes(name, parameters, options_of(collective) & {"root"}, _FORMS)
        yield Heading(text=f"a schedule for {collective}, on symbols")
        cases = symbols.proof_cases(
            "proofs", function, collective, request.counts or symbols.RANKS, rooted=bool(takes)
        )
    else:
        cases, about = _array_cases(name, function, parameters, request)
        yield Heading(text=f"a function for {collective}{about}, on arrays")
    yield from perform(cases, timeout)


def _is_schedule(function: Callable[..., Any], parameters: list[inspect.Parameter]) -> bool:
    """Goes by the first parameter. If that says nothing, tries the function on rank counts."""
    if not parameters or parameters[0].name in _ARRAY_NAMES:
        return False
    if parameters[0].name in _COUNT_NAMES or parameters[0].annotation in (int, "int"):
        return True
    options = {p.name: 0 for p in parameters if p.name == "root"}
    for ranks in (4, 3, 2, 1):
        with contextlib.suppress(BaseException):
            if isinstance(function(ranks, **options), Schedule):
                return True
    return False


def _array_cases(
    name: str,
    function: Callable[..., Any],
    parameters: list[inspect.Parameter],
    request: CheckKernel,
) -> tuple[Iterator[KernelCase], str]:
    collective = request.collective
    reduces = collective in REDUCTIONS
    takes = signatures.takes(name, parameters, options_of(collective), _FORMS)
    ops = signatures.ops_to_try(name, request.ops, takes_op="op" in takes) if reduces else ["sum"]
    kernel = Kernel(function, collective, takes)
    cases = array_cases(kernel, ops, request.dtypes or DTYPES, request.counts)
    return cases, f" with {', '.join(ops)}" * reduces
