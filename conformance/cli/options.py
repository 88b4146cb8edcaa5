"""The options that several subcommands have."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from distcheck.adapters.keras_fixes.support.names import NAMES, spelled
from distcheck.adapters.subjects.capabilities import MODES
from distcheck.adapters.subjects.subject import DEFAULT_REPLICAS
from distcheck.conformance.config.numbers import REPLICAS

SUBJECT = "a name from `distcheck list subjects`, FILE.py:FACTORY or MODULE:FACTORY"
MARKDOWN = "write a summary in Markdown, such as to $GITHUB_STEP_SUMMARY"


def file(parser: ArgumentParser, flag: str, text: str) -> None:
    parser.add_argument(flag, type=Path, metavar="FILE", help=text)


def repeated(parser: ArgumentParser, flag: str, metavar: str, text: str) -> None:
    text = f"{text}; may be repeated"
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=text)


def subject(parser: ArgumentParser) -> None:
    text = f"of built-in subjects (default: {DEFAULT_REPLICAS}); a factory chooses its own"
    parser.add_argument("--replicas", type=REPLICAS, metavar="N", help=text)
    parser.add_argument(
        "--gpu", action="store_true", help="put the subject on GPUs, split if too few"
    )


def launcher(parser: ArgumentParser) -> None:
    text = 'starts a process for each rank of a kernel, such as "mpiexec -n {n}"'
    parser.add_argument("--launcher", type=command, default="", metavar="COMMAND", help=text)


def command(text: str) -> str:
    try:
        return text if shlex.split(text) else ""
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def keras_fixes(parser: ArgumentParser, text: str) -> None:
    parser.add_argument(
        "--keras-fixes",
        nargs="?",
        type=_fix_names,
        const=NAMES,
        default=(),
        metavar="NAME,...",
        help=f"{text} (default: all that this Keras needs)",
    )


def _fix_names(text: str) -> tuple[str, ...]:
    try:
        return spelled(filter(str.strip, text.split(","))) or NAMES
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def checks(parser: ArgumentParser) -> None:
    repeated(parser, "--checks", "FILE", "add the checks of your own that this Python file defines")


def selection(parser: ArgumentParser) -> None:
    checks(parser)
    text = "only this area from `distcheck list areas`, or all (default: all but keras)"
    repeated(parser, "--area", "AREA", text)
    parser.add_argument(
        "--mode", action="append", choices=MODES, default=[], help="may be repeated (default: all)"
    )
    text = "choose cases by parts of their ids, as in pytest: 'reduce and not gather'"
    parser.add_argument("-k", default="", metavar="EXPR", dest="expression", help=text)
