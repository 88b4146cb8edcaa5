"""`distcheck fuzz`. A difference goes to stderr and its script to stdout, so it can be saved."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rich.console import Console

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.cli import options
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.config.numbers import number
from distcheck.conformance.fuzz.search import Search
from distcheck.conformance.repro.script import script
from distcheck.conformance.runner.pool import Pool
from distcheck.conformance.runner.strategy import StrategyExaminee
from distcheck.reports.common.text import printable
from distcheck.reports.suite.terminal import explain


def add_options(parser: ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 they agree, 1 they differ, 2 could not run."
    add = parser.add_argument
    add("subject", metavar="SUBJECT", help=options.SUBJECT)
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--examples", type=number(int, 1, 10**7), default=200, metavar="N", help="default: 200")
    options.subject(parser)


def main(arguments: Namespace) -> int:
    configuration = Configuration.read()
    subject = configuration.subject(arguments.subject, arguments.replicas, gpu=arguments.gpu)
    if not subject.real:
        raise CannotRun(f"{subject.name} is its own twin: choose a subject that uses TensorFlow")
    console = Console(stderr=True, highlight=False)
    with Pool() as pool, console.status("Starting") as status:
        examinee = StrategyExaminee(pool, subject, configuration)
        search = Search(pool, examinee, lambda tried: status.update(f"Program {tried}"))
        try:
            search.run(arguments.seed, arguments.examples)
        finally:  # After Ctrl-C too, although it may not have shrunk all the way.
            status.stop()
            for smallest in search.found[-1:]:
                console.out(explain(smallest.result, None))
                console.out(f"The smallest program that differs (seed {arguments.seed}) follows.")
                print(script(subject, smallest.case, smallest.twin), end="")
    if search.found:
        return 1
    names = printable(f"{subject.name} and {examinee.twin.name}")
    print(f"{names} agree on {search.tried} programs (seed {arguments.seed}).")
    if search.unrepeated:
        print(f"{search.unrepeated} hung or crashed at first, but not in a fresh process.")
    return 0
