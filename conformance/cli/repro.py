"""`distcheck repro`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.kernels import LIBRARIES
from distcheck.adapters.subjects.capabilities import MODES
from distcheck.conformance.cli import options
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.kernels import cases as kernel_cases
from distcheck.conformance.kernels import repro as of_kernels
from distcheck.conformance.repro.script import script


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("subject", metavar="SUBJECT", help=options.SUBJECT)
    parser.add_argument("case", metavar="CASE", help="an id from a report or `list checks`")
    parser.add_argument("--mode", choices=MODES, help="default: the check's first")
    options.subject(parser)
    options.checks(parser)
    options.launcher(parser)


def main(arguments: Namespace) -> int:
    configuration = Configuration.read(arguments.checks)
    clause = arguments.case.partition("[")[0]
    is_of_strategies = clause in configuration.catalogue.checks  # A user's check may have any id.
    is_of_kernels = not is_of_strategies and clause in kernel_cases.catalogue().checks
    if is_of_kernels or arguments.subject in LIBRARIES or arguments.launcher:
        print(of_kernels.script(arguments.subject, arguments.case, arguments.launcher), end="")
        return 0
    subject = configuration.subject(arguments.subject, arguments.replicas, gpu=arguments.gpu)
    cases = {case.mode: case for case in configuration.catalogue.find(arguments.case)}
    mode = arguments.mode or next(iter(cases))
    if mode not in cases:
        raise CannotRun(f"{arguments.case} has no mode {mode}, only {', '.join(cases)}")
    print(script(subject, cases[mode]), end="")
    return 0
