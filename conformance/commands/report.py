"""`distcheck report`."""

from __future__ import annotations

from argparse import Namespace

from distcheck.adapters.subjects import CannotRun
from distcheck.conformance import outputs
from distcheck.reports import files, html
from distcheck.reports.values import printable


def main(arguments: Namespace) -> int:
    outputs.require_writable(arguments.html)
    if arguments.html.resolve() in [path.resolve() for path in arguments.results]:
        raise CannotRun(f"the report would overwrite the result file {arguments.html}")
    try:
        runs = [files.read(path) for path in arguments.results]
    except files.ResultFileError as error:
        raise CannotRun(str(error)) from None
    outputs.write(arguments.html, html.render(runs))
    print(printable(f"HTML report: {arguments.html.absolute()}"))
    return 0
