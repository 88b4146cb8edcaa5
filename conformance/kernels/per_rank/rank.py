"""In each rank: loads the kernel, and judges its own result of each case."""

from __future__ import annotations

import functools
import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from distcheck.adapters.errors import CannotRun, KernelFault
from distcheck.adapters.message import Message
from distcheck.adapters.subjects.ranks import rank_in_environment
from distcheck.adapters.user_code.address import find
from distcheck.adapters.user_code.frames import describe
from distcheck.conformance.kernels import arrays, signatures
from distcheck.conformance.kernels.judge import ALIKE, Kernel, judge, options_of
from distcheck.conformance.kernels.per_rank import standalone
from distcheck.conformance.kernels.per_rank.messages import Join, Joined, Tried, TrySample
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.channel import Channel
from distcheck.conformance.processes.messages import Rank
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.oracle import widen

COUNT_NAMES = ("ranks", "size", "world_size")
_FORM = (
    "With a launcher, a kernel is a function of this rank's array that returns its result. It may "
    "also take `op`, `root`, `out`, `comm`, `rank` and `world_size`."
)
_HEAD = 64


def preload_torch() -> None:
    importlib.import_module("torch.distributed")


def serve(channel: Channel) -> None:
    launched_rank = rank_in_environment()
    job = channel.ask(Rank(index=-1 if launched_rank is None else launched_rank), Join)
    standalone.introduce(job.rank, job.ports)
    sys.argv[:] = [job.address.origin]
    sys.path.insert(0, os.getcwd())
    found = find(job.address)
    if job.address.name:
        functions, library, version = dict.fromkeys(job.collectives, found), "", ""
    else:
        functions = {name: vars(found)[name] for name in job.collectives if name in vars(found)}
        library, version = _start(found)
    kernels = {name: _kernel(function, name, job) for name, function in functions.items()}
    takes = {name: sorted(kernel.takes) for name, kernel in kernels.items()}
    reply: Joined | Tried = Joined(library=library, version=version, takes=takes)
    while True:
        _require_one_world(len(job.ports))
        if not isinstance(request := channel.ask(reply, Message), TrySample):
            return
        reply = _try(kernels[request.collective], request)


def _start(module: Any) -> tuple[str, str]:
    try:
        library, version = module.start()
    except Exception as error:
        raise CannotRun(f"its ranks cannot join one another: {describe(error)}") from None
    return library, version


def _require_one_world(ranks: int) -> None:
    """Under another library's launcher, each process takes itself for the only one."""
    module = sys.modules.get("mpi4py.MPI")
    if module and module.Is_initialized() and not module.Is_finalized():
        mpi.world(ranks)


def _kernel(function: Any, collective: str, job: Join) -> Kernel:
    name, ranks = job.address.name or collective, len(job.ports)
    if not callable(function):
        raise CannotRun(f"{name} has type {type(function).__name__}. {_FORM}")
    parameters = signatures.parameters_of(function)
    settings: dict[str, Callable[[], Any]] = {
        "comm": lambda: mpi.world(ranks),
        "rank": lambda: job.rank,
    }
    settings |= dict.fromkeys(COUNT_NAMES, lambda: ranks)
    takes = signatures.takes(name, parameters, options_of(collective) | settings.keys(), _FORM)
    fixed = {key: make() for key, make in settings.items() if key in takes}
    call = functools.partial(signatures.by_keyword(function, parameters), **fixed)
    return Kernel(call, collective, takes - settings.keys(), job.rank)


def _try(kernel: Kernel, request: TrySample) -> Tried:
    try:
        with np.errstate(all="ignore"):  # NaN and infinity are there on purpose.
            results = arrays.JUDGES.get(request.area, judge)(kernel, request.sample)
    except KernelFault as fault:
        return Tried(outcome=fault.outcome, evidence=fault.evidence)
    if kernel.collective not in ALIKE:
        return Tried()
    (result,) = results.values()
    return Tried(digest=_digest(result), head=[str(x) for x in result.flat[:_HEAD]])


def _digest(result: Array) -> str:
    """Goes by value and sign: a longdouble has padding, and one NaN is as good as another."""
    parts = [flat := result.flatten()]
    if flat.dtype.kind not in "iu":
        fractions, exponents = np.frexp(widen(flat).view(np.longdouble))
        fractions = np.nan_to_num(fractions, nan=2, posinf=3, neginf=4)
        parts = [exponents, high := fractions.astype(float), (fractions - high).astype(float)]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
