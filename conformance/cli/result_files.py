"""The options for result files and expectations, which `run` and `kernels` share."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from distcheck.conformance.cli import options
from distcheck.conformance.config import recording
from distcheck.conformance.outputs import files, suite
from distcheck.conformance.outputs.saving import Output, Outputs
from distcheck.conformance.suite.catalogue import Catalogue
from distcheck.reports.common.text import printable
from distcheck.reports.suite.model import Run

JSON, HTML = Path("distcheck-results.json"), Path("distcheck-report.html")


def add_options(parser: ArgumentParser) -> None:
    options.repeated(parser, "--expect", "FILE", "known failures")
    options.file(parser, "--write-expect", "record this run's failures as known")
    text = "explain every failure, known ones too"
    parser.add_argument("-v", dest="verbose", action="store_true", help=text)
    options.file(parser, "--json", "write the result file")
    options.file(parser, "--html", "write the HTML report")
    options.file(parser, "--junit", "write JUnit XML")
    options.file(parser, "--markdown", options.MARKDOWN)


def recorded(arguments: Namespace) -> list[Path]:
    """The file of `--write-expect`, if it is there already."""
    record: Path | None = arguments.write_expect
    return [record] if record and not files.is_stream(record) and record.exists() else []


def forms(
    arguments: Namespace, catalogue: Callable[[], Catalogue], *, by_default: bool = True
) -> list[Output[Run]]:
    """Those that are asked for. If none is, then `by_default` the result file and the report."""
    old = recorded(arguments)

    def record(run: Run) -> str:
        return recording.updated(old[0] if old else None, run, catalogue())

    paths = arguments.json, arguments.html, arguments.markdown, arguments.junit
    wanted = suite.forms(JSON, HTML, None) if by_default and not any(paths) else suite.forms(*paths)
    return [*wanted, Output("Expectations", arguments.write_expect, record, needs_the_end=True)]


def outputs(
    arguments: Namespace, wanted: list[Output[Run]], inputs: Sequence[str | Path]
) -> Outputs[Run]:
    old, kept = recorded(arguments), [*arguments.expect, *inputs]
    return Outputs(wanted, [file for file in kept if not (old and files.is_same(file, old[0]))])


def say_what_is_next(arguments: Namespace) -> None:
    if record := arguments.write_expect:
        print(
            printable(f"Explain each entry there, and run with --expect {shlex.quote(str(record))}")
        )
