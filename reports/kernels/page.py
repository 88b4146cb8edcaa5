"""The page of `distcheck kernels FILE.xml`: one file, with no script, that needs no network."""

from __future__ import annotations

from collections.abc import Sequence

from distcheck.reports.common.page import templates
from distcheck.reports.common.text import printable
from distcheck.reports.kernels import graph
from distcheck.reports.kernels.model import ScheduleFile


def render(files: Sequence[ScheduleFile]) -> str:
    template = templates(__package__).get_template("schedules.html")
    return printable(template.render(files=files, width=graph.WIDTH, height=graph.HEIGHT))
