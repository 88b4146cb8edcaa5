"""The page of `distcheck kernels FILE.xml`: one file, with no script, that needs no network."""

from __future__ import annotations

from collections.abc import Sequence

from distcheck.reports.common.page import templates
from distcheck.reports.common.text import printable
from distcheck.reports.kernels.model import ScheduleFile


def render(files: Sequence[ScheduleFile], unreadable: Sequence[tuple[str, str]] = ()) -> str:
    """`unreadable` has the path of each file that could not be read, and the reason."""
    template = templates(__package__).get_template("schedules.html")
    heading = _heading(files, len(unreadable))
    return printable(template.render(heading=heading, files=files, unreadable=unreadable))


def _heading(files: Sequence[ScheduleFile], unreadable: int) -> str:
    total, wrong = len(files) + unreadable, sum(not file.is_right for file in files)
    if total == 1:
        return files[0].verdict
    if not (wrong or unreadable):
        return f"All {total} schedules are proven"
    if not wrong:
        return f"{unreadable} of {total} schedules cannot be read"
    heading = f"{wrong} of {total} schedules {'is' if wrong == 1 else 'are'} wrong"
    return f"{heading}, and {unreadable} cannot be read" if unreadable else heading
