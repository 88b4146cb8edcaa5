"""A process of a kernel. It has one rank or all of them, and judges its own results."""

from __future__ import annotations

import hashlib
import importlib
import sys

import numpy as np

from distcheck.adapters.message import Message
from distcheck.adapters.subjects.ranks import rank_in_environment
from distcheck.conformance.kernels import loading, proofs
from distcheck.conformance.kernels.faults import KernelFault, recorded
from distcheck.conformance.kernels.judge import ALIKE, JUDGES, Kernel, judge
from distcheck.conformance.kernels.messages import LoadKernel, Tried, TryTask
from distcheck.conformance.kernels.tasks import Task
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.channel import Channel
from distcheck.conformance.processes.messages import Rank
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.oracle import widen

_HEAD = 64


def preload() -> None:
    """To find this function, the supervisor imports all that a worker needs."""


def preload_torch() -> None:
    importlib.import_module("torch.distributed")


def serve(channel: Channel) -> None:
    launched_rank = rank_in_environment()
    job = channel.ask(Rank(index=-1 if launched_rank is None else launched_rank), LoadKernel)
    kernels, about = loading.load(job)
    reply: Message = about
    while True:
        # Under another library's launcher, each process takes itself for the only one.
        module = sys.modules.get("mpi4py.MPI") if job.subject.is_per_rank else None
        if module and module.Is_initialized() and not module.Is_finalized():
            mpi.world(len(job.ports))
        if not isinstance(request := channel.ask(reply, Message), TryTask):
            return
        try:
            reply = perform(job.subject.name, kernels, request.task)
        except KernelFault as fault:
            reply = Tried(
                outcome=fault.outcome,
                text=str(fault),
                difference=fault.difference,
                raised=fault.raised,
            )


def perform(subject: str, kernels: dict[str, Kernel], task: Task) -> Tried:
    """Raises KernelFault if the kernel is wrong."""
    if task.clause in ("algorithm", "written"):
        proofs.of_an_algorithm(subject, task)
        return Tried()
    kernel = kernels[task.collective]
    if not task.sample:
        return Tried(text=proofs.of_a_user(kernel.function, task))
    with np.errstate(all="ignore"):  # NaN and infinity are there on purpose.
        results = JUDGES.get(task.clause, judge)(kernel, task.sample)
    if kernel.rank is None or kernel.collective not in ALIKE:
        return Tried()
    (result,) = results.values()
    return Tried(digest=_digest(result), head=list(map(recorded, result.flat[:_HEAD])))


def _digest(result: Array) -> str:
    """Goes by value and sign: a longdouble has padding, and one NaN is as good as another."""
    parts = [flat := result.flatten()]
    if flat.dtype.kind not in "iu":
        fractions, exponents = np.frexp(widen(flat).view(np.longdouble))
        fractions = np.nan_to_num(fractions, nan=2, posinf=3, neginf=4)
        parts = [exponents, high := fractions.astype(float), (fractions - high).astype(float)]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
