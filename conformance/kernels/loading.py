"""In the worker: loads a kernel, and tells which form it has."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.user_code.address import find
from distcheck.adapters.user_code.frames import describe
from distcheck.conformance.kernels import signatures, standalone
from distcheck.conformance.kernels.judge import Kernel, options_of
from distcheck.conformance.kernels.messages import KernelLoaded, LoadKernel
from distcheck.conformance.kernels.subjects import BUILT_IN
from distcheck.conformance.processes import mpi
from distcheck.reference.collectives import Schedule

_COUNT_NAMES = {*signatures.WORLD_SIZE_NAMES, "n", "num_ranks", "n_ranks", "nranks"}
_ARRAY_NAMES = {"values", "arrays", "tensors", "inputs", "buffers", "xs"}
_IN_ONE_PROCESS = (
    "A schedule is a function of `ranks` that returns a Schedule. A kernel is a function of "
    "`values`, and perhaps `op`, that returns one array per rank. For a function of one rank's "
    "array, give --launcher."
)
_PER_RANK = (
    "With a launcher, a kernel is a function of this rank's array that returns its result. It may "
    "also take `op`, `root`, `out`, `comm`, `rank` and `world_size`."
)


def load(job: LoadKernel) -> tuple[dict[str, Kernel], KernelLoaded]:
    """Returns the function for each collective, and what the controller must know of them."""
    subject, about = job.subject, KernelLoaded(takes={})
    if subject.is_per_rank:
        standalone.introduce(job.rank, job.ports)
    sys.argv[:] = [subject.address.origin]
    sys.path.insert(0, os.getcwd())
    found = find(subject.address)
    functions = dict.fromkeys(subject.collectives, found)
    if subject.name in BUILT_IN:
        functions = {
            name: functools.partial(getattr(found, name), algorithm=subject.name)
            for name in functions
        }
    elif not subject.address.name:  # It is a library, which may lack a collective.
        functions = {name: vars(found)[name] for name in functions if name in vars(found)}
        try:
            about.library, about.version = found.start()
        except Exception as error:
            raise CannotRun(f"its ranks cannot join one another: {describe(error)}") from None
    elif isinstance(found, Schedule) and not subject.is_per_rank:
        functions = dict.fromkeys(functions, lambda ranks: found)
        about.is_schedule, about.only_ranks = True, found.ranks
    elif callable(found) and not subject.is_per_rank:
        about.is_schedule = _is_schedule(found)
    kernels = {name: _kernel(each, name, job, about) for name, each in functions.items()}
    about.takes = {name: sorted(kernel.takes) for name, kernel in kernels.items()}
    return kernels, about


def _is_schedule(function: Callable[..., Any]) -> bool:
    """Goes by the first parameter. If that says nothing, tries the function on rank counts."""
    parameters = signatures.parameters_of(function)
    if not parameters or parameters[0].name in _ARRAY_NAMES:
        return False
    if parameters[0].name in _COUNT_NAMES or parameters[0].annotation in (int, "int"):
        return True
    options = {p.name: 0 for p in parameters if p.name == "root"}
    for ranks in (4, 3, 2, 1):
        with contextlib.suppress(BaseException):
            if isinstance(signatures.by_keyword(function, parameters)(ranks, **options), Schedule):
                return True
    return False


def _kernel(function: Any, collective: str, job: LoadKernel, about: KernelLoaded) -> Kernel:
    name, is_per_rank = job.subject.address.name or collective, job.subject.is_per_rank
    forms = _PER_RANK if is_per_rank else _IN_ONE_PROCESS
    if not callable(function):
        raise CannotRun(f"{name} has type {type(function).__name__}. {forms}")
    offered = options_of(collective) & {"root"} if about.is_schedule else options_of(collective)
    parameters = signatures.parameters_of(function)
    settings: dict[str, Callable[[], Any]] = {}
    if is_per_rank:
        settings = {"comm": lambda: mpi.world(len(job.ports)), "rank": lambda: job.rank}
        names = ["world_size", *signatures.world_size_names(parameters)]
        settings |= dict.fromkeys(names, lambda: len(job.ports))
    takes = signatures.takes(name, parameters, offered | settings.keys(), forms)
    fixed = {key: make() for key, make in settings.items() if key in takes}
    call = functools.partial(signatures.by_keyword(function, parameters), **fixed)
    return Kernel(call, collective, takes - settings.keys(), job.rank if is_per_rank else None)
