"""`distcheck list`."""

from __future__ import annotations

import textwrap
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator

from distcheck.adapters.subjects.builtin import BUILTINS
from distcheck.conformance.cli import options
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.suite.selection import ALL, select
from distcheck.reports.common.text import printable


def add_options(parser: ArgumentParser) -> None:
    choices = ["subjects", "areas", "clauses", "checks"]
    parser.add_argument("what", nargs="?", choices=choices, default="subjects")
    options.selection(parser)


def main(arguments: Namespace) -> int:
    print(printable("\n".join(_lines(arguments, Configuration.read(arguments.checks)))))
    return 0


def _lines(arguments: Namespace, configuration: Configuration) -> Iterator[str]:
    if arguments.what == "subjects":
        summaries = {name: entry.factory for name, entry in configuration.declarations.items()}
        summaries |= {name: builtin.summary for name, builtin in BUILTINS.items()}
        width = max(map(len, summaries))
        yield from (f"{name:<{width}}  {summary}" for name, summary in summaries.items())
        return
    areas = arguments.area
    if arguments.what == "areas" and not areas:
        areas = [ALL]
    cases = select(configuration.catalogue, arguments.expression, arguments.mode, areas)
    if arguments.what == "areas":
        for area, count in Counter(case.check.area for case in cases).items():
            yield f"{area:<20}{count:>4} {'cases' if count > 1 else 'case'}"
    elif arguments.what == "clauses":
        for check in dict.fromkeys(case.check for case in cases):
            yield check.clause
            clause = check.as_clause()
            about = {"": clause.text, "Source: ": clause.source, "Basis: ": clause.basis}
            for text in (label + text for label, text in about.items() if text):
                yield textwrap.fill(text, 96, initial_indent="    ", subsequent_indent="    ")
    else:
        modes: dict[str, list[str]] = {}
        for case in cases:
            modes.setdefault(case.id, []).append(case.mode)
        yield from (f"{case_id}  {' '.join(its_modes)}" for case_id, its_modes in modes.items())
