"""`distcheck bench`."""

from __future__ import annotations

import dataclasses
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

import psutil
from rich.console import Console

from distcheck.conformance.bench import gallery, measuring
from distcheck.conformance.cli import options
from distcheck.conformance.config.numbers import number
from distcheck.conformance.outputs.saving import Output, Outputs
from distcheck.reference.collectives.tuned.threads import cores
from distcheck.reports.bench import page, terminal
from distcheck.reports.bench.model import Bench, to_json

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def add_options(parser: ArgumentParser) -> None:
    parser.description = (
        "Times a float32 all-reduce from 1 KiB per rank upwards: in one process beside a plain "
        "copy and TensorFlow's, and across processes beside MPI's, where those are installed."
    )
    parser.epilog = "Exit codes: 0 all results were right, 1 some were wrong, 2 could not run."
    add = parser.add_argument
    text = "default: 4 in one process, and a process for each core"
    add("--ranks", type=number(int, 2, 64), metavar="N", help=text)
    add("--max-size", type=_size, default=64 << 20, metavar="SIZE", help="default: 64MiB per rank")
    text = "also time this algorithm's schedule, such as ring"
    options.repeated(parser, "--algorithm", "NAME", text)
    text = 'starts the processes of one MPI library (default: "mpiexec -n {n}"); may be repeated'
    add(
        "--launcher",
        type=options.command,
        action="append",
        default=[],
        metavar="COMMAND",
        help=text,
    )
    options.file(parser, "--json", "write the timings")
    options.file(parser, "--html", "write plots and drawings")


def main(arguments: Namespace) -> int:
    def render(bench: Bench) -> str:
        return page.render(bench, gallery.algorithms(), gallery.model())

    def so_far() -> Bench | None:
        return dataclasses.replace(bench, timings=[*bench.timings]) if bench.timings else None

    outputs = Outputs(
        [Output("Timings", arguments.json, to_json), Output("HTML report", arguments.html, render)]
    )
    processes = arguments.ranks or min(psutil.cpu_count(logical=False) or 2, cores(), 64)
    bench, console = Bench(arguments.ranks or 4, max(processes, 2)), Console(highlight=False)
    request = measuring.plan(bench, arguments.max_size, arguments.algorithm)
    with (
        outputs.saving(so_far, lambda bench: terminal.print_report(bench, console)),
        console.status("Starting") as status,
    ):
        measuring.measure(bench, request, arguments.launcher, status.update)
    return int(any(timing.wrong for timing in bench.timings))


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,12}) ?([kmg]?)(?:i?b)?", text.lower())
    if not match or not 1 << 10 <= (size := int(match[1]) * _UNITS[match[2]]) <= 1 << 30:
        raise ArgumentTypeError(f"{text!r} is not a size from 1KiB to 1GiB")
    return size
