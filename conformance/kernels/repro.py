"""A script that repeats one case of a kernel: without distcheck, where the case is a small one."""

from __future__ import annotations

import importlib.util
import math
import os
import shlex
import sys
import textwrap
from pathlib import Path

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.config.expectations import Expectation
from distcheck.conformance.kernels import cases, loading, published, standalone, tasks, worker
from distcheck.conformance.kernels.cases import KernelCase
from distcheck.conformance.kernels.faults import KernelFault
from distcheck.conformance.kernels.judge import JUDGES, Call, Kernel, options_of
from distcheck.conformance.kernels.messages import LoadKernel
from distcheck.conformance.kernels.samples import LAYOUTS
from distcheck.conformance.kernels.subjects import KernelSubject, is_msccl
from distcheck.conformance.repro.bundle import bundle
from distcheck.conformance.repro.watchdog import Watchdog
from distcheck.reference.collectives.arguments import Array
from distcheck.reports.kernels.terminal import schedule_file
from distcheck.reports.suite.values import show_pair

_MOST_ELEMENTS = 1000
_UNSEEN = ("ranks differ", "shared memory", "changed input", "no array")
"""A standalone script compares each rank's result with what is due, and no more."""
_IN_THIS_PROCESS = '''\
"""{id}

{text}
Run it with Python, also under a debugger. It exits 1 if the case fails.
"""
from {module} import repeat

repeat({subject!r}, {id!r})
'''


def command(subject: KernelSubject, case: KernelCase, outcome: str = "") -> str:
    if not subject.is_per_rank or (_can_be_written_out(case) and outcome not in _UNSEEN):
        return subject.command("repro", case.id)
    return _rerun(subject, case)


def telling_case(entry: Expectation) -> KernelCase:
    """The first of two ranks, among those that it covers, that has a standalone script."""
    given = (task for name in tasks.COLLECTIVES for task in tasks.on_arrays(name, [2]))
    covered = entry.covered(cases.catalogue(given))
    return next(c for c in covered if isinstance(c, KernelCase) and _can_be_written_out(c))


def _can_be_written_out(case: KernelCase) -> bool:
    sample = case.task.sample
    if not sample or sample.layout != LAYOUTS[0] or case.task.clause in JUDGES:
        return False
    return math.prod(sample.shape) <= _MOST_ELEMENTS and sample.dtype != "clongdouble"


def _rerun(subject: KernelSubject, case: KernelCase) -> str:
    names = [name for name in ("collective", "ranks", "dtype", "op") if name in case.parameters]
    limits = [word for name in names for word in (f"--{name}", str(case.parameters[name]))]
    return subject.command("kernels", *limits, "-k", case.id)


def script(name: str, case_id: str, launcher: str = "") -> str:
    case = cases.find(case_id)
    if not is_msccl(name):
        subject = KernelSubject.named(name, case.task.collective, launcher)
        if subject.is_per_rank:
            return _standalone(subject, case)
    if Address.parse(name).in_a_file or is_msccl(name):
        name = os.path.abspath(name)
    return _IN_THIS_PROCESS.format(id=case.id, text=case.check.text, module=__name__, subject=name)


def repeat(name: str, case_id: str) -> None:
    """What the script for a kernel in one process calls."""
    if is_msccl(name):
        file = published.check(name)
        print(schedule_file(file).plain)
        sys.exit(0 if file.is_right else 1)
    task = cases.find(case_id).task
    job = LoadKernel(subject=KernelSubject.named(name, task.collective), rank=0, ports=[])
    try:
        worker.perform(name, loading.load(job)[0], task)
    except KernelFault as fault:
        if fault.raised:
            raise  # The traceback leads to the kernel's line.
        if not fault.difference:
            sys.exit(f"Wrong: {fault}")
        expected, got = show_pair(fault.difference.expected, fault.difference.got)
        sys.exit(f"Wrong: {fault}. Expected {expected}, and got {got}")


def _standalone(subject: KernelSubject, case: KernelCase) -> str:
    task = case.task
    if not (task.sample and _can_be_written_out(case)):
        raise CannotRun(f"this case has no script. Repeat it with: {_rerun(subject, case)}")
    n, sample = task.ranks, task.sample
    offers = options_of(task.collective)
    calls = [Call(Kernel(print, task.collective, takes), sample) for takes in (frozenset(), offers)]
    launcher = shlex.split(subject.launcher.replace("{n}", str(n)))
    offered = {"op": sample.op, "root": calls[-1].root, "world_size": n}
    inputs = "".join(f"    {_literal(array)},\n" for array in calls[0].originals)
    due = "".join({call.root: _due(call) for call in calls}.values())
    parts = [Address.of(part) for part in (standalone.become_a_rank, standalone.array, Watchdog)]
    definitions, _ = bundle(Address.of(standalone.check), parts, main="watchdog.start()")
    return f'''\
"""{case.id}

{case.check.text}
Run it with Python. It starts the ranks, and exits 1 if one of them does not get what is due.
"""
import ml_dtypes  # It gives NumPy the dtype bfloat16.
{definitions}


rank = become_a_rank({n}, {launcher!r})
watchdog = Watchdog()
watchdog.start()

{_kernel(subject, task.collective)}

INPUTS = [
{inputs}]
DUE = {{  # For a root and a rank, its result and the error that is allowed.
{due}}}

watchdog.start()  # The time that loading took does not count against the call.
check(kernel, INPUTS[rank], {offered!r} | {{"rank": rank}}, DUE)
'''


def _due(call: Call) -> str:
    lines = ""
    for rank, due in call.due.items():
        arrays = [due.value, due.bound.astype("longdouble"), *(call.rounded(rank) or ())]
        lines += f"    {call.root, rank}: (" + ",\n        ".join(map(_literal, arrays)) + "),\n"
    return lines


def _kernel(subject: KernelSubject, collective: str) -> str:
    origin, name = subject.address
    if not name:
        spec = importlib.util.find_spec(origin)
        assert spec
        code = Path(str(spec.origin)).read_text("utf-8")
        return f"{code}\n\nstart()\nkernel = {collective}"
    folder, module = (
        (str(Path(origin).parent), Path(origin).stem)
        if subject.address.in_a_file
        else (".", origin)
    )
    return f"sys.path.insert(0, {folder!r})\nkernel = importlib.import_module({module!r}).{name}"


def _literal(array: Array) -> str:
    numbers = array.astype("float32") if array.dtype.name == "bfloat16" else array
    dtype = "longdouble" if array.dtype.char == "g" else array.dtype.name
    text = f"array({[str(x) for x in numbers.flat]}, {dtype!r}, {array.shape})"
    return textwrap.fill(text, 90, subsequent_indent=" " * 8, break_on_hyphens=False)
