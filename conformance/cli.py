"""The `distcheck` command: its arguments and exit codes."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from distcheck.adapters.capabilities import MODES
from distcheck.adapters.subjects import DEFAULT_REPLICAS, CannotRun
from distcheck.reports.values import printable

_SUBJECT = "a built-in (see `distcheck list subjects`), FILE.py:FACTORY or MODULE:FACTORY"
_EXIT_CODES = "Exit codes: 0 conforms, 1 does not, 2 could not run."


def number(kind: type, least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value: float = kind(text)
            if least <= value <= most:
                return value
        except ValueError:
            pass
        whole = "whole " if kind is int else ""
        raise argparse.ArgumentTypeError(f"{text!r} is not a {whole}number from {least} to {most}")

    return parse


REPLICAS = number(int, 1, 64)
SECONDS = number(float, 0.1, 86400)


def _subject_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--replicas",
        type=REPLICAS,
        metavar="N",
        help=f"of built-in subjects (default: {DEFAULT_REPLICAS}); a factory chooses its own",
    )
    parser.add_argument("--gpu", action="store_true", help="put built-in subjects on GPUs")


def _selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mode", action="append", choices=MODES, default=[], help="may be repeated (default: all)"
    )
    parser.add_argument(
        "-k",
        default="",
        metavar="EXPR",
        dest="expression",
        help="choose cases by parts of their ids, as in pytest: 'reduce and not gather'",
    )


def _output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the result file")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the HTML report")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write JUnit XML")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="distcheck",
        description="Checks that a tf.distribute strategy does what its contract promises.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=metadata.version("distcheck"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="run the suite",
        description="Runs the suite. Unless other files are asked for, it writes "
        "distcheck-report.html and distcheck-results.json in the current folder.",
        epilog=_EXIT_CODES,
    )
    run.add_argument(
        "subjects",
        nargs="*",
        metavar="SUBJECT",
        help=f"{_SUBJECT} (default: the four one-process strategies and their twins)",
    )
    run.add_argument("--all", action="store_true", help="add every built-in subject")
    _subject_options(run)
    _selection_options(run)
    run.add_argument("-x", dest="exit_first", action="store_true", help="stop at the first failure")
    run.add_argument(
        "-j",
        dest="jobs",
        type=number(int, 1, 256),
        metavar="N",
        help="cases at once (default: the cores, up to 4)",
    )
    run.add_argument(
        "--timeout",
        type=SECONDS,
        metavar="S",
        help="seconds per case (default: 20, and 5 once the subject has hung)",
    )
    run.add_argument(
        "--expect",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="known failures; may be repeated",
    )
    run.add_argument(
        "--write-expect", type=Path, metavar="FILE", help="record this run's failures as known"
    )
    run.add_argument("--reverse", action="store_true", help="take the cases in reverse order")
    run.add_argument(
        "-v", dest="verbose", action="store_true", help="explain every failure, known ones too"
    )
    _output_options(run)

    listing = commands.add_parser("list", help="list the subjects, clauses or checks")
    listing.add_argument(
        "what", nargs="?", choices=["subjects", "clauses", "checks"], default="subjects"
    )
    _selection_options(listing)

    repro = commands.add_parser("repro", help="print a standalone script for one case")
    repro.add_argument("subject", metavar="SUBJECT", help=_SUBJECT)
    repro.add_argument("case", metavar="CASE", help="an id from a report or `list checks`")
    repro.add_argument("--mode", choices=MODES, help="default: the case's first")
    _subject_options(repro)

    fuzz = commands.add_parser(
        "fuzz", help="compare generated programs on a subject and its twin", epilog=_EXIT_CODES
    )
    fuzz.add_argument("subject", metavar="SUBJECT", help=_SUBJECT)
    fuzz.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    fuzz.add_argument(
        "--examples", type=number(int, 1, 10**7), default=200, metavar="N", help="default: 200"
    )
    _subject_options(fuzz)

    report = commands.add_parser("report", help="write one HTML report over several runs")
    report.add_argument("results", nargs="+", type=Path, metavar="RESULT")
    report.add_argument("--html", type=Path, metavar="FILE", required=True)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a character of a report.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Save results, as for Ctrl-C.
    try:
        command = importlib.import_module(f"distcheck.conformance.commands.{arguments.command}")
        code: int = command.main(arguments)
        sys.stdout.flush()
    except CannotRun as error:
        print(f"distcheck: {printable(str(error).strip())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("distcheck: interrupted", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    return code
