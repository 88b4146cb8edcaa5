"""`distcheck kernels`: examines one subject after the other, and reports on all."""

from __future__ import annotations

from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.cli import result_files
from distcheck.conformance.config import expectations
from distcheck.conformance.kernels import cases
from distcheck.conformance.kernels.examinee import KernelExaminee
from distcheck.conformance.kernels.file_examinee import FileExaminee
from distcheck.conformance.kernels.plan import Limits
from distcheck.conformance.kernels.subjects import BUILT_IN, KernelSubject, is_msccl
from distcheck.conformance.outputs.saving import Output
from distcheck.conformance.processes import mpi
from distcheck.conformance.processes.supervisors import Supervisors
from distcheck.conformance.runner.examination import Examination
from distcheck.conformance.runner.schedule import assemble, examine, join
from distcheck.conformance.suite.cases import Case
from distcheck.conformance.suite.catalogue import Catalogue
from distcheck.conformance.suite.selection import matching, select
from distcheck.reports.common.text import printable
from distcheck.reports.kernels import page
from distcheck.reports.kernels.terminal import schedule_file
from distcheck.reports.suite import terminal
from distcheck.reports.suite.model import Run
from distcheck.reports.suite.progress import progress

_MPI_RANKS = 3  # The fewest that are not a power of two.


class KernelRun:
    """A subject that cannot be loaded or read does not keep the others from their verdicts."""

    def __init__(self, arguments: Namespace, *, has_processes: bool) -> None:
        """Only with a process for each rank are there result files that nobody asked for."""
        self._has_processes = has_processes
        self._arguments, self._console = arguments, Console(highlight=False, soft_wrap=True)
        self._limits = Limits(arguments.ranks, arguments.dtype, arguments.op)
        files = [*arguments.expect, *result_files.recorded(arguments)]
        self._expected = [e for f in files for e in expectations.read(Path(f), cases.catalogue())]
        self._chosen: dict[Examination[Any], list[Case]] = {}
        self._problems: dict[str, str] = {}
        """Why a subject has no verdict, by its name."""
        self._is_over = False
        self._supervisors = Supervisors()

    def main(self) -> int:
        arguments, names = self._arguments, self._arguments.kernels
        forms = result_files.forms(arguments, self._catalogue, by_default=self._has_processes)
        if names and all(map(is_msccl, names)):
            forms = [self._with_drawings(form) for form in forms]
        sources = [name if is_msccl(name) else name.rpartition(":")[0] for name in names]
        outputs = result_files.outputs(arguments, forms, list(filter(None, sources)))
        with closing(self._supervisors), outputs.saving(self._so_far, self._print):
            for name in names or BUILT_IN:
                try:
                    self._examine(name, self._limits)
                except CannotRun as error:
                    self._problems[name] = str(error)
            if not names:
                self._examine_over_mpi()
            self._is_over = True
        result_files.say_what_is_next(arguments)
        return self._exit_code()

    def _examine(self, name: str, limits: Limits) -> None:
        arguments = self._arguments
        if is_msccl(name):
            file = FileExaminee(name, arguments.allow, self._expected)
            if chosen := matching(arguments.k, file.catalogue.cases):
                self._console.print(schedule_file(file.file), end="\n\n")
            self._chosen[examination := Examination[Any](file)] = chosen
            examine(examination, chosen, 1, lambda result: None)
            return
        subject = KernelSubject.named(name, arguments.collective, arguments.launcher)
        with self._console.status("Starting"):
            kernel = KernelExaminee(
                self._supervisors, subject, limits, self._expected, arguments.timeout
            )
        with closing(kernel):
            chosen = matching(arguments.k, kernel.catalogue.cases)
            if subject.is_per_rank:  # Each rank count needs other processes.
                chosen.sort(key=lambda case: case.parameters["ranks"])
            self._chosen[examination := Examination(kernel)] = chosen
            if chosen:
                with progress(self._console, name, len(chosen)) as advance:
                    examine(examination, chosen, 1, advance)

    def _examine_over_mpi(self) -> None:
        """Ends a run of the built-ins, which must also work where MPI does not."""
        if _MPI_RANKS not in (self._limits.counts or [_MPI_RANKS]):
            return
        reason, before = mpi.lacking(), len(self._chosen)
        try:
            if not reason:
                self._examine("over_mpi", self._limits._replace(counts=[_MPI_RANKS]))
        except CannotRun as error:
            if len(self._chosen) > before:
                raise
            reason = str(error).strip()
        if reason:
            self._console.out(printable(f"Not run over MPI: {reason}."))

    def _catalogue(self) -> Catalogue:
        return cases.catalogue(task for each in self._chosen for task in each.examinee.tasks)

    def _so_far(self) -> Run | None:
        examined = list(self._chosen.items())
        parts = [assemble([each], chosen) for each, chosen in examined if chosen]
        is_in_doubt = self._problems or any(each.unrepeated for each, _ in examined)
        complete = self._is_over and not is_in_doubt and all(part.complete for part in parts)
        return join(parts, cases.catalogue(), complete=complete) if parts else None

    def _with_drawings(self, form: Output[Run]) -> Output[Run]:
        """MSCCL files have a page of their own."""

        def render(run: Run) -> str:
            files = [each.examinee.file for each, chosen in list(self._chosen.items()) if chosen]
            return page.render(files, list(self._problems.items()))

        return replace(form, render=render) if form.path == self._arguments.html else form

    def _print(self, run: Run) -> None:
        # What is wrong with an MSCCL file was shown as soon as it was proven.
        unseen = [r for r in run.results if not (is_msccl(r.subject) and r.status == "fail")]
        shown = run.model_copy(update={"results": unseen})
        terminal.print_failures(shown, self._console, verbose=self._arguments.verbose)
        terminal.print_totals(run, self._console)

    def _exit_code(self) -> int:
        if self._problems:
            raise CannotRun("\n".join(self._problems.values()))
        run = self._so_far()
        if not run:
            select(self._catalogue(), self._arguments.k)  # It says why no case matches.
            raise CannotRun("no case matches these options")
        if not run.conforms:
            return 1
        for lost in (result for each in self._chosen for result in each.unrepeated):
            raise CannotRun(
                f"in {lost.check}: {lost.reason} That did not come back in new processes"
            )
        if all(result.status == "unsupported" for result in run.results):
            raise CannotRun("no case that was chosen is one that it supports")
        return 0
