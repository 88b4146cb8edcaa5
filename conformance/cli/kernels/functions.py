"""`distcheck kernels` for the built-ins, and for a schedule or function that has all ranks."""

from __future__ import annotations

from argparse import Namespace

from rich.console import Console
from rich.text import Text

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.user_code.address import Address, locate
from distcheck.conformance.kernels import built_in, users, versus_mpi
from distcheck.conformance.kernels.cases import COLLECTIVES, results
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.messages import CheckKernel
from distcheck.conformance.processes.remote_generator import RemoteGenerator
from distcheck.reports.common.text import printable
from distcheck.reports.kernels import terminal
from distcheck.reports.kernels.model import KernelResult

_MPI_RANKS = 3  # The fewest that are not a power of two.


def main(arguments: Namespace) -> int:
    console = Console(highlight=False, soft_wrap=True)
    request = CheckKernel(
        collective=arguments.collective or "",
        counts=arguments.ranks,
        dtypes=arguments.dtype,
        ops=arguments.op,
        timeout=arguments.timeout,
    )
    found: list[KernelResult] = []
    hint = ""
    try:
        if not arguments.kernels:
            _follow(console, "Built-in", RemoteGenerator(built_in.check, request), found)
            _across_processes(console, arguments.timeout, found)
        else:
            request.kernel = locate(name := arguments.kernels[0])
            request.collective, hint = collective_of(request.kernel, arguments.collective)
            _follow(console, f"{name}:", RemoteGenerator(users.check, request), found)
    finally:  # What was found before Ctrl-C is still worth reading.
        for paragraph in terminal.findings(found):
            console.out(f"\n{paragraph}")
    if not found:
        raise CannotRun("no case matches these options")
    if failed := sum(result.status != "pass" for result in found):
        if arguments.kernels and all("At" in result.evidence for result in found):
            hint += " If it takes the array of one rank, give --launcher."
        verdict = f"\nWrong: {failed:,} of {terminal.cases(len(found))} failed.{hint}"
        console.print(Text(verdict, "bold red"))
        return 1
    console.print(Text(f"\nCorrect in {terminal.cases(len(found))}.", "bold green"))
    return 0


def collective_of(address: Address, asked: str | None) -> tuple[str, str]:
    """Returns what to check the kernel as, and what to add if that may be why it fails."""
    name = address.name.rpartition(".")[2]
    if asked or (name in COLLECTIVES and name != "reduce"):  # That word is used for both.
        return asked or name, ""
    other = any(c in name.replace("all_reduce", "").replace("allreduce", "") for c in COLLECTIVES)
    return "all_reduce", " If it is not meant as an all-reduce, give --collective." * other


def _across_processes(console: Console, timeout: float, found: list[KernelResult]) -> None:
    reason, before = mpi.lacking(), len(found)
    if not reason:
        request = CheckKernel(counts=[_MPI_RANKS], timeout=timeout)
        try:
            _follow(
                console, "Over MPI,", RemoteGenerator(versus_mpi.check, request, _MPI_RANKS), found
            )
        except CannotRun as error:
            if len(found) > before:
                raise
            reason = f"it did not start: {error}"
    if reason:
        console.out(printable(f"Not run over MPI: {reason.strip()}."))


def _follow(
    console: Console, subject: str, generator: RemoteGenerator, found: list[KernelResult]
) -> None:
    """Prints a line for each area as it ends, and adds its results to `found`."""
    area: list[KernelResult] = []
    with console.status("Starting") as status:
        for item in results(generator):
            if area and (isinstance(item, str) or item.area != area[0].area):
                console.print(terminal.area_line(area))
                area = []
            if isinstance(item, str):
                console.out(printable(f"{subject} {item}"))
            else:
                area.append(item)
                found.append(item)
                status.update(Text(f"{item.area}: {item.label}"))
    if area:
        console.print(terminal.area_line(area))
