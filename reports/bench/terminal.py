"""The timings of `distcheck bench`, for a terminal."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.table import Table

from distcheck.reports.bench.model import HEADINGS, LEGEND, Bench, Race
from distcheck.reports.common.text import printable


def print_report(bench: Bench, console: Console) -> None:
    console.print(f"All-reduce of float32. Sizes are per rank. {LEGEND}")
    for race in bench.races():
        console.out(f"\n{race.title}:")
        console.print(_table(race))
    console.out(printable("\n".join(["", *bench.conclusions(), *bench.caveats()])))


def _table(race: Race) -> Table:
    rows = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in HEADINGS:
        rows.add_column(heading, justify="left" if heading == "what" else "right", overflow="fold")
    for timings in race.by_size().values():
        for timing in timings:
            rows.add_row(*race.cells(timing), style="red" if timing.wrong else None)
        rows.add_section()
    return rows
