"""`distcheck kernels`: its options, and which of them go together."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.kernels import LIBRARIES
from distcheck.conformance.cli import options, result_files
from distcheck.conformance.cli.kernels import writing
from distcheck.conformance.cli.kernels.examining import KernelRun
from distcheck.conformance.config.numbers import SECONDS, number
from distcheck.conformance.kernels.subjects import BUILT_IN, is_msccl, require_a_known_form
from distcheck.conformance.kernels.tasks import COLLECTIVES, DTYPES, MOST_RANKS, OPS

_COUNT = number(int, 1, MOST_RANKS)
_MOST_PROCESSES = 64


def add_options(parser: ArgumentParser) -> None:
    parser.description = (
        "Checks collective kernels. FILE.xml is an MSCCL schedule. FILE:NAME is a function of "
        "`ranks` that returns a Schedule, or one of `values`, a NumPy array for each rank, that "
        "returns an array for each. With --launcher, it takes and returns just its own rank's."
    )
    parser.epilog = "Exit codes: 0 correct, 1 wrong, 2 could not run."
    add = parser.add_argument
    text = (
        f"FILE.xml, FILE:NAME, MODULE:NAME, {', '.join(LIBRARIES)}, or a built-in algorithm "
        "(default: all built-ins)"
    )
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
    add("-k", default="", metavar="EXPR", help="choose cases by parts of their ids")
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
        _refuse(arguments, ["dtype", "op", "launcher", "allow"], "with --xml")
        writing.write(arguments)
        arguments.kernels = [str(arguments.xml)]
        return KernelRun(arguments, has_processes=False).main()
    for name in names:
        require_a_known_form(name)
    if not any(map(is_msccl, names)):
        _refuse(arguments, ["allow"], "without an MSCCL file")
    elif all(map(is_msccl, names)):
        _refuse(arguments, ["collective", "ranks", "dtype", "op", "launcher"], "for an MSCCL file")
    if all(name in BUILT_IN for name in names):
        _refuse(arguments, ["launcher"], "for the built-ins")
    counts, launcher = arguments.ranks, arguments.launcher
    has_processes = bool(launcher) or not LIBRARIES.keys().isdisjoint(names)
    if has_processes and max(counts, default=0) > _MOST_PROCESSES:
        raise CannotRun(f"with a process for each, at most {_MOST_PROCESSES} ranks are started")
    if launcher and "{n}" not in launcher and len(counts) != 1:
        raise CannotRun("write {n} in the launcher for the number of ranks, or give it as --ranks")
    return KernelRun(arguments, has_processes=has_processes).main()


def _refuse(arguments: Namespace, names: Sequence[str], where: str) -> None:
    for name in names:
        if getattr(arguments, name):
            raise CannotRun(f"--{name} has no meaning {where}")
