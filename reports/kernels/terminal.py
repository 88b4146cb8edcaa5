"""The verdict on an MSCCL file, for a terminal."""

from __future__ import annotations

from rich.text import Text

from distcheck.reports.common.text import printable, table
from distcheck.reports.kernels.model import ScheduleFile


def schedule_file(file: ScheduleFile) -> Text:
    text = Text(printable(f"{file.path}: {file.summary}\n"))
    for fault in file.faults:
        text.append(*(("ALLOWED", "yellow") if fault.allowed else ("FAIL", "bold red")))
        rows = [("Step", f"{where} {part}") for where, part in fault.steps]
        rows += [("Example", fault.example), ("Hint", fault.hint)]
        text.append("\n".join([f" {fault.cause}: {fault.text}", *table(rows), ""]))
    text.append(f"{file.verdict}.", "bold green" if file.is_right else "bold red")
    return text.append(" " + printable("\n".join(file.remarks)))
