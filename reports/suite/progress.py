"""Progress: a bar on a terminal, and plain lines in a pipe."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from distcheck.reports.common.text import printable
from distcheck.reports.suite.model import FAILING, Result
from distcheck.reports.suite.terminal import heading

_SECONDS_BETWEEN_LINES = 15.0


@contextmanager
def progress(console: Console, subject: str, total: int) -> Iterator[Callable[[Result], None]]:
    """Yields a function to call with each result. The first failure of a clause gets a line."""
    subject = printable(subject)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, TimeElapsedColumn(), console=console, transient=True)
    task = bar.add_task(subject, total=total)
    announced: set[str] = set()
    last_line = time.monotonic()

    def say(line: str, style: str = "") -> None:
        console.print(Text(line, style), soft_wrap=True)

    def advance(result: Result) -> None:
        nonlocal last_line
        bar.advance(task)
        if result.status in FAILING and result.clause not in announced:
            announced.add(result.clause)
            say(heading(result), "red")
        if not console.is_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{subject}: {bar.tasks[0].completed:.0f} of {total}")

    if console.is_terminal:
        with bar:
            yield advance
    else:
        say(f"{subject}: 1 case" if total == 1 else f"{subject}: {total} cases")
        yield advance
