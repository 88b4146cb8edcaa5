"""The arguments of `distcheck equiv`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from distcheck.conformance.options.common import SECONDS, number, subject_options

SUBJECT = "tf.mirrored"
STEPS = 5
LIMIT = 2000
TIMEOUT = 600.0


def add(commands: Any) -> None:
    equiv = commands.add_parser(
        "equiv",
        help="check that a model trains the same on N replicas as on one",
        usage="%(prog)s FILE[:NAME] [options] [-- ARGS]",
        description="Trains a program on N replicas and without a strategy, step by step from "
        "equal state, and names the cause of each difference. ARGS go to the program.",
        epilog="Exit codes: 0 equivalent, 1 differs, 2 could not tell or could not run.",
    )
    equiv.add_argument(
        "program",
        metavar="FILE[:NAME]",
        help="a Keras script, checked at its first fit; or a function that returns (model, data), "
        "(model, data, fit_arguments) or (step, data)",
    )
    equiv.add_argument(
        "--subject", default=SUBJECT, help=f"any synchronous subject (default: {SUBJECT})"
    )
    subject_options(equiv)
    equiv.add_argument(
        "--steps",
        type=number(int, 1, 10_000),
        default=STEPS,
        metavar="N",
        help=f"first steps to compare, besides odd batches and the last (default: {STEPS})",
    )
    equiv.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="CAUSE",
        help="accept a difference, such as batch-norm, and look behind it; may be repeated",
    )
    equiv.add_argument(
        "--limit",
        type=number(int, 1, 10**7),
        metavar="N",
        help=f"batches to read in search of the last (default: {LIMIT}, or as many as take 10 s)",
    )
    equiv.add_argument(
        "--timeout",
        type=SECONDS,
        default=TIMEOUT,
        metavar="S",
        help=f"seconds for the set-up, and for each step (default: {TIMEOUT:g})",
    )
    equiv.add_argument(
        "--seed",
        type=number(int, 0, 2**31),
        default=0,
        metavar="N",
        help="for what the program leaves unseeded (default: 0)",
    )
    equiv.add_argument("--json", type=Path, metavar="FILE", help="write the findings as JSON")
    equiv.add_argument("--html", type=Path, metavar="FILE", help="write a page with plots")
