"""`distcheck kernels` for kernels with one process for each rank."""

from __future__ import annotations

import contextlib
from argparse import Namespace
from pathlib import Path

from rich.console import Console

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.cli import result_files
from distcheck.conformance.cli.kernels.functions import collective_of
from distcheck.conformance.config import expectations
from distcheck.conformance.kernels.cases import COLLECTIVES
from distcheck.conformance.kernels.per_rank import cases
from distcheck.conformance.kernels.per_rank.examination import KernelExamination, KernelRequest
from distcheck.conformance.kernels.per_rank.subjects import KernelSubject
from distcheck.conformance.runner.schedule import join
from distcheck.reports.suite import terminal
from distcheck.reports.suite.model import Run
from distcheck.reports.suite.progress import progress


def main(arguments: Namespace) -> int:
    counts, launcher = arguments.ranks, arguments.launcher
    if max(counts, default=0) > cases.MOST_RANKS:
        raise CannotRun(f"with a process for each, at most {cases.MOST_RANKS} ranks are started")
    if launcher and "{n}" not in launcher and len(counts) != 1:
        raise CannotRun("write {n} in the launcher for the number of ranks, or give it as --ranks")
    subjects = [KernelSubject.named(name, launcher) for name in arguments.kernels]
    catalogue = cases.catalogue(COLLECTIVES if arguments.write_expect else (), counts)
    files = [*arguments.expect, *result_files.recorded(arguments)]
    expected = [entry for file in files for entry in expectations.read(Path(file), catalogue)]
    sources = [subject.address.origin for subject in subjects if subject.address.in_a_file]
    outputs = result_files.outputs(arguments, catalogue, sources)
    request = KernelRequest(
        counts, arguments.dtype, arguments.op, arguments.k, arguments.timeout, expected
    )

    console = Console(highlight=False)
    examinations: list[KernelExamination] = []

    def so_far() -> Run | None:
        parts = [examination.so_far() for examination in examinations]
        complete = len(parts) == len(subjects) and all(part.complete for part in parts)
        return join(parts, catalogue, complete=complete) if parts else None

    with outputs.saving(
        so_far, lambda run: terminal.print_report(run, console, verbose=arguments.verbose)
    ):
        for subject in subjects:
            with console.status("Starting the ranks"):
                examination = KernelExamination(
                    subject, _collectives(subject, arguments.collective), request
                )
            examinations.append(examination)
            with (
                contextlib.closing(examination),
                progress(console, subject.name, len(examination.cases)) as advance,
            ):
                for result in examination.results():
                    advance(result)
    result_files.say_what_is_next(arguments)
    run = so_far()
    assert run
    if all(result.status == "unsupported" for result in run.results):
        raise CannotRun("no case that was chosen is one that it supports")
    return int(not run.conforms)


def _collectives(subject: KernelSubject, asked: str | None) -> list[str]:
    if subject.library:
        return [asked] if asked else list(COLLECTIVES)
    return [collective_of(subject.address, asked)[0]]
