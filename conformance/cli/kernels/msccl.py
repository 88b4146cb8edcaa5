"""`distcheck kernels FILE.xml`, and `--xml`."""

from __future__ import annotations

import functools
from argparse import Namespace

from rich.console import Console

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.kernels import published
from distcheck.conformance.outputs import files
from distcheck.conformance.outputs.saving import Output, Outputs
from distcheck.reference.collectives import ALGORITHMS, schedule_for
from distcheck.reference.msccl import writing
from distcheck.reference.msccl.program import COLLECTIVES
from distcheck.reports.kernels import page, terminal
from distcheck.reports.kernels.model import ScheduleFile

_MOST_WRITTEN_RANKS = 32


def prove(arguments: Namespace) -> int:
    """A file that cannot be read does not keep the others from their verdicts."""
    console, paths = Console(highlight=False, soft_wrap=True), arguments.kernels
    found: list[ScheduleFile] = []
    unreadable: list[tuple[str, str]] = []
    problems = []
    render = functools.partial(page.render, unreadable=unreadable)
    outputs = Outputs([Output("HTML report", arguments.html, render)], paths)
    with outputs.saving(lambda: [*found] if found or unreadable else None, lambda _: None):
        for path in paths:
            try:
                found.append(published.check(path, [arguments.allow]))
            except CannotRun as error:
                problems.append(str(error))
                unreadable.append((path, str(error).removeprefix(f"{path}: ")))
            else:
                console.print(terminal.schedule_file(found[-1]), end="\n\n" if paths[1:] else "\n")
        wrong = sum(not file.is_right for file in found)
        if found[1:]:
            console.out(
                f"{len(found) - wrong} of {len(paths)} files are proven, and {wrong} wrong."
            )
    if problems:
        raise CannotRun("\n".join(problems))
    return int(wrong > 0)


def write(arguments: Namespace) -> int:
    collective, counts = arguments.collective or "all_reduce", arguments.ranks
    if len(arguments.kernels) != 1 or (name := arguments.kernels[0]) not in ALGORITHMS:
        raise CannotRun(f"--xml writes one of the algorithms {', '.join(ALGORITHMS)}")
    if len(counts) != 1 or counts[0] > _MOST_WRITTEN_RANKS:
        raise CannotRun(f"--xml needs --ranks with one count, of at most {_MOST_WRITTEN_RANKS}")
    if collective not in COLLECTIVES.values():
        raise CannotRun(f"--xml writes {', '.join(COLLECTIVES.values())}, and not {collective}")
    if files.is_stream(arguments.xml):
        raise CannotRun("--xml needs a file, since it proves what it has written")
    files.require_writable(list(filter(None, [arguments.xml, arguments.html])), [])
    schedule = schedule_for(name, counts[0], collective)
    files.write(arguments.xml, writing.to_xml(schedule, collective, name))
    arguments.kernels = [str(arguments.xml)]
    return prove(arguments)
