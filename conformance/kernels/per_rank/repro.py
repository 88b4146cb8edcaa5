"""A script that repeats one case of a kernel without distcheck."""

from __future__ import annotations

import importlib.util
import inspect
import math
import shlex
import textwrap
from pathlib import Path

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.ranks import rank_in_environment
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.config.expectations import Expectation
from distcheck.conformance.kernels import arrays
from distcheck.conformance.kernels.cases import COLLECTIVES
from distcheck.conformance.kernels.judge import Call, Kernel, options_of
from distcheck.conformance.kernels.per_rank import rank, standalone
from distcheck.conformance.kernels.per_rank.cases import RankCase, catalogue
from distcheck.conformance.kernels.per_rank.subjects import KernelSubject
from distcheck.conformance.kernels.samples import LAYOUTS
from distcheck.conformance.processes.loopback import restrict_to_loopback
from distcheck.conformance.repro.bundle import bundle
from distcheck.reference.collectives.arguments import Array

_MOST_ELEMENTS = 1000
_UNSEEN = ("ranks differ", "shared memory", "changed input", "no array")
"""A script compares each rank's result with what is due, and no more."""


def command(subject: KernelSubject, case: RankCase, outcome: str = "") -> str:
    if _can_be_written_out(case) and outcome not in _UNSEEN:
        return subject.command(case.id, subcommand="repro")
    return _rerun(subject, case)


def telling_case(entry: Expectation) -> RankCase:
    """The first of two ranks, among those that it covers, that has a script."""
    covered = entry.covered(catalogue(COLLECTIVES, [2]))
    return next(c for c in covered if isinstance(c, RankCase) and _can_be_written_out(c))


def _can_be_written_out(case: RankCase) -> bool:
    sample = case.sample
    is_plain = sample.layout == LAYOUTS[0] and case.area not in arrays.JUDGES
    return is_plain and math.prod(sample.shape) <= _MOST_ELEMENTS and sample.dtype != "clongdouble"


def _rerun(subject: KernelSubject, case: RankCase) -> str:
    names = [name for name in ("collective", "ranks", "dtype", "op") if name in case.parameters]
    limits = [word for name in names for word in (f"--{name}", str(case.parameters[name]))]
    return subject.command(*limits, "-k", case.id, subcommand="kernels")


def script(subject: KernelSubject, case: RankCase) -> str:
    if not _can_be_written_out(case):
        raise CannotRun(f"this case has no script. Repeat it with: {_rerun(subject, case)}")
    n, op = case.sample.ranks, case.sample.op
    call = Call(Kernel(print, case.collective, options_of(case.collective)), case.sample)
    launcher = shlex.split(subject.launcher.replace("{n}", str(n)))
    offered = {"op": op, "root": call.root} | dict.fromkeys(rank.COUNT_NAMES, n)
    inputs = "".join(f"    {_literal(array)},\n" for array in call.originals)
    due = "".join(
        f"    {r}: ({_literal(due.value)},\n        {_literal(due.bound.astype('longdouble'))}),\n"
        for r, due in call.due.items()
    )
    return f'''\
"""{case.id}

{case.check.text}
Run it with Python. It starts the ranks, and exits 1 if one of them does not get what is due.
"""
import importlib
import inspect
{_code(inspect.getsource(standalone))}

{bundle(Address.of(restrict_to_loopback), [Address.of(rank_in_environment)], "")[0]}


rank = become_a_rank({n}, {launcher!r}, rank_in_environment)
restrict_to_loopback()

{_kernel(subject, case.collective)}

INPUTS = [
{inputs}]
DUE = {{  # For each rank, its result and the error that is allowed.
{due}}}

offered = {offered!r} | {{"rank": rank}}
names = list(inspect.signature(kernel).parameters)[1:]
if "comm" in names:
    offered["comm"] = importlib.import_module("mpi4py.MPI").COMM_WORLD
got = kernel(INPUTS[rank], **{{name: offered[name] for name in names if name in offered}})
if rank in DUE:
    conclude(rank, got, *DUE[rank])
'''


def _kernel(subject: KernelSubject, collective: str) -> str:
    origin, name = subject.address
    if subject.library:
        spec = importlib.util.find_spec(origin)
        assert spec
        return (
            f"{_code(Path(str(spec.origin)).read_text('utf-8'))}\n\nstart()\nkernel = {collective}"
        )
    folder, module = (
        (str(Path(origin).parent), Path(origin).stem)
        if subject.address.in_a_file
        else (".", origin)
    )
    return f"sys.path.insert(0, {folder!r})\nkernel = importlib.import_module({module!r}).{name}"


def _code(source: str) -> str:
    """Without the docstring in its first line."""
    return source.partition("\n")[2]


def _literal(array: Array) -> str:
    numbers = array.astype("float32") if array.dtype.name == "bfloat16" else array
    dtype = "longdouble" if array.dtype.char == "g" else array.dtype.name
    text = f"array({[str(x) for x in numbers.flat]}, {dtype!r}, {array.shape})"
    return textwrap.fill(text, 90, subsequent_indent=" " * 8, break_on_hyphens=False)
