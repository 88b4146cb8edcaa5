"""`distcheck run`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from rich.console import Console

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.builtin import BUILTINS, MAIN_JOB
from distcheck.adapters.subjects.subject import Subject
from distcheck.conformance.cli import last_failed, options, result_files
from distcheck.conformance.config import recording
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.config.numbers import SECONDS, number
from distcheck.conformance.runner.debugger_relay import DebuggerQuit, Terminal
from distcheck.conformance.runner.debugging import Debugger
from distcheck.conformance.runner.examination import OWN_ERROR, Examination
from distcheck.conformance.runner.pool import Pool
from distcheck.conformance.runner.schedule import assemble, broad_first, default_jobs, examine, join
from distcheck.conformance.runner.strategy import StrategyExaminee
from distcheck.conformance.suite.cases import Case
from distcheck.conformance.suite.catalogue import INDEPENDENCE
from distcheck.conformance.suite.selection import ALL, KERAS, select
from distcheck.reports.suite import terminal
from distcheck.reports.suite.model import Run
from distcheck.reports.suite.progress import progress


def add_options(parser: ArgumentParser) -> None:
    usual = f"{result_files.HTML} and {result_files.JSON}"
    parser.description = f"Runs the suite. Unless told otherwise, it writes {usual}."
    parser.epilog = "Exit codes: 0 conforms, 1 does not, 2 could not run."
    add = parser.add_argument
    text = f"{options.SUBJECT} (default: the four one-process strategies and their twins)"
    add("subjects", nargs="*", metavar="SUBJECT", help=text)
    add("--all", action="store_true", help="add every built-in subject, and the Keras area")
    options.subject(parser)
    options.selection(parser)
    options.keras_fixes(parser, "run the Keras area with these fixes applied")
    add(
        "-x",
        dest="exit_first",
        action="store_true",
        help="stop at the first failure, and try one case of every clause first",
    )
    text = "cases at once (default: up to 4, by the number of cores)"
    add("-j", dest="jobs", type=number(int, 1, 256), metavar="N", help=text)
    text = "seconds per case (default: 20, and 5 once the subject has hung)"
    add("--timeout", type=SECONDS, metavar="S", help=text)
    text = "run only the cases that failed last time, or all if none did"
    add("--lf", "--last-failed", dest="last_failed", action="store_true", help=text)
    text = "open a debugger in the worker at a failure and at breakpoint(); implies -j 1"
    add("--pdb", action="store_true", help=text)
    add("--reverse", action="store_true", help="take the cases in reverse order")
    result_files.add_options(parser)


def main(arguments: Namespace) -> int:
    expect = arguments.expect + result_files.recorded(arguments)
    configuration = Configuration.read(arguments.checks, expect)
    plan = _plan(arguments, configuration)
    inputs = [*arguments.checks, *configuration.files(list(plan))]
    forms = result_files.forms(arguments, lambda: configuration.catalogue)
    outputs = result_files.outputs(arguments, forms, inputs)

    console = Console(highlight=False)
    examinations: list[Examination[StrategyExaminee]] = []

    def so_far() -> Run:
        parts = [assemble([each], plan[each.examinee.subject]) for each in examinations]
        return join(parts, configuration.catalogue, complete=all(part.complete for part in parts))

    def conclude(run: Run) -> None:
        last_failed.update(run)
        terminal.print_report(run, console, verbose=arguments.verbose)

    with Pool(terminal=Terminal() if arguments.pdb else None) as pool:
        # Bring every subject up first, so that a bad one is found before any long work.
        for subject in plan:
            # A spinner would draw over the debugger's prompt.
            with (
                nullcontext()
                if arguments.pdb
                else console.status(f"Starting {len(plan)} subject(s)")
            ):
                examinee = StrategyExaminee(pool, subject, configuration, arguments.timeout)
            subject.require_replicas(arguments.replicas, examinee.description)
            if examinations:
                pool.end_groups(subject)
            # With `--write-expect`, every failure is about to be known, and so blocks nothing.
            examinations.append(
                Examination(examinee, not arguments.write_expect, hasty=arguments.exit_first)
            )
        try:
            with outputs.saving(so_far, conclude):
                for examination in examinations:
                    subject = examination.examinee.subject
                    if not _examine(arguments, pool, examination, plan[subject], console):
                        break
                    pool.end_groups(subject)
                    pool.end_groups(examination.examinee.twin)
                run = so_far()
        except DebuggerQuit:
            if so_far().conforms:
                raise
            return 1
    result_files.say_what_is_next(arguments)
    return _exit_code(run)


def _examine(
    arguments: Namespace,
    pool: Pool,
    examination: Examination[StrategyExaminee],
    cases: list[Case],
    console: Console,
) -> bool:
    """Returns False if it stopped at a failure."""
    order = cases[::-1] if arguments.reverse else cases
    order = broad_first(order) if arguments.exit_first else order
    if arguments.write_expect:
        order = recording.with_prerequisites(order, examination.catalogue)
    if arguments.pdb:
        return Debugger(pool, examination, arguments.timeout).examine(order, arguments.exit_first)
    jobs = arguments.jobs or default_jobs(
        examination.examinee.subject, exit_first=arguments.exit_first
    )
    with progress(console, examination.examinee.name, len(order)) as advance:
        return examine(examination, order, jobs, advance, arguments.exit_first)


def _plan(arguments: Namespace, configuration: Configuration) -> dict[Subject, list[Case]]:
    """Returns the subjects, each with the cases to run on it."""
    catalogue, areas = configuration.catalogue, _areas(arguments)
    failures = last_failed.read() if arguments.last_failed else {}
    subjects = _subjects(arguments, configuration, list(failures) or MAIN_JOB)
    cases = select(catalogue, arguments.expression, arguments.mode, areas)
    if not arguments.last_failed:
        return dict.fromkeys(subjects, cases)

    # Unless the user narrows it, this includes the failures that are not among the default cases.
    candidates = catalogue.all_cases
    if arguments.expression or arguments.mode or areas:
        candidates = cases
    plan = {}
    for subject in subjects:
        failed = last_failed.among(candidates, subject.name, failures)
        if any(case.check.clause == INDEPENDENCE for case in failed):  # It fails only after others.
            failed = list(dict.fromkeys([*cases, *failed]))
        if failed:
            plan[subject] = failed
    if plan:
        print("Running only what failed last time. For a whole verdict, leave out --lf.")
    else:
        print("None of these cases failed last time, so all of them run.")
    return plan or dict.fromkeys(subjects, cases)


def _areas(arguments: Namespace) -> list[str]:
    if arguments.area:
        return list(arguments.area)
    if arguments.all:
        return [ALL]
    return [KERAS] if arguments.keras_fixes else []


def _subjects(
    arguments: Namespace, configuration: Configuration, default: Sequence[str]
) -> list[Subject]:
    names, gpu = list(arguments.subjects), arguments.gpu
    if arguments.all:
        names += [name for name, b in BUILTINS.items() if not (b.layout(2) if gpu else b.gpu_only)]
    chosen = dict.fromkeys(names or default)
    subjects = [configuration.subject(name, arguments.replicas, gpu=gpu) for name in chosen]
    return [replace(subject, keras_fixes=arguments.keras_fixes) for subject in subjects]


def _exit_code(run: Run) -> int:
    if not run.conforms:
        return 1
    for result in run.results:
        if result.blocked_by == OWN_ERROR:
            details = terminal.explain(result, run.clauses[result.clause])
            raise CannotRun(f"this is a fault of distcheck, not of the subject:\n{details}")
    return 0
