"""`distcheck kernels`: its options, and which of its three forms they ask for."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence

from distcheck.adapters.errors import CannotRun, suggest
from distcheck.adapters.kernels import LIBRARIES
from distcheck.conformance.cli import options, result_files
from distcheck.conformance.cli.kernels import functions, msccl, per_rank
from distcheck.conformance.config.numbers import SECONDS, number
from distcheck.conformance.kernels.cases import COLLECTIVES, DTYPES, OPS
from distcheck.reference.collectives import ALGORITHMS

_COUNT = number(int, 1, 1024)
_LIMITS = {"collective", "ranks", "dtype", "op"}
_FILES = {"expect", "write_expect", "json", "html", "junit", "markdown"}
_OPTIONS = _LIMITS | _FILES | {"launcher", "k", "allow", "xml"}


def add_options(parser: ArgumentParser) -> None:
    parser.description = (
        "Checks collective kernels. FILE.xml is an MSCCL schedule. FILE:NAME is a function of "
        "`ranks` that returns a Schedule, or one of `values`, a NumPy array for each rank, that "
        "returns an array for each. With --launcher, it takes and returns just its own rank's."
    )
    parser.epilog = "Exit codes: 0 correct, 1 wrong, 2 could not run."
    add = parser.add_argument
    text = f"FILE.xml, FILE:NAME, MODULE:NAME, {', '.join(LIBRARIES)} (default: the built-ins)"
    add("kernels", nargs="*", metavar="KERNEL", help=text)
    text = f"what it computes: {', '.join(COLLECTIVES)} (default: all_reduce)"
    add("--collective", choices=COLLECTIVES, metavar="NAME", help=text)
    for flag, parse, what in [
        (
            "--ranks",
            _counts,
            "rank counts, such as 2,4,8 or 2-16 (default: 1-64, or 1-4 processes)",
        ),
        ("--dtype", _words(DTYPES), "dtypes, such as float32,int64 (default: all)"),
        ("--op", _words(OPS), "ops (default: all five, or sum for a function without `op`)"),
    ]:
        add(
            flag, type=parse, action="extend", default=[], metavar="LIST", help=f"only these {what}"
        )
    text = "seconds for a small case; large ones get more (default: 20)"
    add("--timeout", type=SECONDS, default=20.0, metavar="S", help=text)
    options.launcher(parser)
    add("-k", default="", metavar="EXPR", help="with processes, choose cases by parts of their ids")
    add("--allow", choices=["order"], help="let the ranks of an MSCCL file add in different orders")
    options.file(
        parser, "--xml", "write the built-in algorithm KERNEL as an MSCCL file, and prove that"
    )
    result_files.add_options(parser)


def _counts(text: str) -> list[int]:
    counts: list[int] = []
    for part in text.split(","):
        first, dash, last = part.partition("-")
        span = range(_COUNT(first), _COUNT(last if dash else first) + 1)
        if not span:
            raise ArgumentTypeError(f"{part!r} runs backwards")
        counts += span
    return counts


def _words(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        words = [word.strip().lower() for word in text.split(",")]
        for word in words:
            if word not in choices:
                raise ArgumentTypeError(f"{word!r} is not one of {', '.join(choices)}")
        return words

    return parse


def main(arguments: Namespace) -> int:
    names = arguments.kernels = list(dict.fromkeys(arguments.kernels))
    arguments.ranks = sorted(set(arguments.ranks))
    arguments.dtype, arguments.op = (
        list(dict.fromkeys(x)) for x in (arguments.dtype, arguments.op)
    )
    if arguments.xml:
        _allow_only(arguments, {"xml", "html", "collective", "ranks"}, "with --xml")
        return msccl.write(arguments)
    if any(name.lower().endswith(".xml") for name in names):
        _allow_only(arguments, {"html", "allow"}, "for an MSCCL file")
        return msccl.prove(arguments)
    for name in names:
        _require_a_known_form(name)
    if names and (arguments.launcher or LIBRARIES.keys() >= set(names)):
        _allow_only(arguments, _OPTIONS - {"allow", "xml"}, "for a kernel with processes")
        return per_rank.main(arguments)
    _allow_only(arguments, _LIMITS, "for kernels in one process" if names else "for the built-ins")
    if len(names) > 1:
        raise CannotRun("without --launcher, give one function at a time")
    return functions.main(arguments)


def _allow_only(arguments: Namespace, allowed: set[str], where: str) -> None:
    for name in sorted(_OPTIONS - allowed):
        if getattr(arguments, name):
            flag = "-k" if name == "k" else f"--{name.replace('_', '-')}"
            raise CannotRun(f"{flag} has no meaning {where}")


def _require_a_known_form(name: str) -> None:
    if name in ALGORITHMS:
        raise CannotRun(
            f"to write an algorithm: distcheck kernels {name} --ranks 4 --xml {name}.xml"
        )
    if ":" not in name and name not in LIBRARIES:
        raise CannotRun(
            f"{shlex.quote(name)} is not of the form FILE.py:NAME, MODULE:NAME or FILE.xml, "
            f"nor one of {', '.join(LIBRARIES)}.{suggest(name, LIBRARIES)}"
        )
