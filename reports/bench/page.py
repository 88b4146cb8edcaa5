"""The page of `distcheck bench`: one file, with no script, that needs no network."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from distcheck.reports.bench.drawing import Drawing
from distcheck.reports.bench.model import COPY, HEADINGS, Bench, Race, size_text
from distcheck.reports.common import plots
from distcheck.reports.common.page import templates
from distcheck.reports.common.text import printable

Curves = Mapping[str, Sequence[tuple[float, float]]]

_INCHES = 3.8, 3.9
"""About the width of a phone, so that the text is never made smaller."""
_MOST_TICKS = 5
_MARKERS = "os^Dv<>PXph*"  # So that no curve is told by its colour alone.


@dataclass(frozen=True)
class DrawnAlgorithm:
    name: str
    summary: str
    drawings: Sequence[Drawing]
    """One for each of a few rank counts."""


@dataclass(frozen=True)
class Prediction:
    """What the cost model predicts."""

    latency: float
    bandwidth: float
    seconds: Mapping[int, Curves]
    """For each buffer size and algorithm, pairs of a rank count and a time."""


def render(bench: Bench, algorithms: Sequence[DrawnAlgorithm], model: Prediction) -> str:
    page = (
        templates(__package__)
        .get_template("bench.html")
        .render(
            bench=bench,
            wrong=sum(timing.wrong for timing in bench.timings),
            headings=HEADINGS,
            races=[(race, _plots(race)) for race in bench.races()],
            model=model,
            predicted=[
                _plot(f"{size_text(size)} per rank", curves, by_ranks=True)
                for size, curves in model.seconds.items()
            ],
            algorithms=algorithms,
        )
    )
    return printable(page)


def _plots(race: Race) -> list[Markup]:
    rows = race.by_label().items()
    times = {label: [(t.size, t.seconds) for t in timings] for label, timings in rows}
    bus = {
        label: [(t.size, race.bus_bandwidth(t) / 1e9) for t in timings] for label, timings in rows
    }
    return [
        _plot("Time of one call: lower is faster", times),
        _plot("Bus bandwidth: higher is faster", bus, unit="GB/s"),
    ]


def _plot(title: str, curves: Curves, *, unit: str = "s", by_ranks: bool = False) -> Markup:
    from matplotlib.ticker import EngFormatter

    figure = plots.figure(*_INCHES)
    axes = figure.subplots()
    for (name, points), marker in zip(curves.items(), itertools.cycle(_MARKERS)):
        if name != COPY:
            axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, label=name)
    axes.set(xscale="log", yscale="log")
    axes.set_title(title, fontsize="medium")
    if limit := curves.get(COPY):
        _draw_limit(axes, limit, is_a_floor=unit == "s")
    if by_ranks:
        axes.set_xlabel("ranks")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.tick_params("x", labelsize="small")
    else:
        sizes = sorted({size for points in curves.values() for size, _ in points})
        axes.set_xlabel("size per rank")
        ticks = sizes[:: math.ceil(len(sizes) / _MOST_TICKS)]
        axes.set_xticks(ticks, list(map(size_text, ticks)), fontsize="small")
    axes.yaxis.set_major_formatter(EngFormatter("s") if unit == "s" else f"{{x:g}} {unit}")
    axes.minorticks_off()
    axes.grid()
    axes.spines[["top", "right"]].set_visible(False)
    if curves:
        figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return plots.inline_svg(figure, title)


def _draw_limit(axes: Any, points: Sequence[tuple[float, float]], *, is_a_floor: bool) -> None:
    """A dashed line, and a shade over the side of it that is out of reach."""
    sizes, values = zip(*points, strict=True)
    axes.plot(sizes, values, "--", color="C7", label="the limit (a copy)")
    ends = axes.set_ylim(axes.get_ylim())
    axes.fill_between(sizes, values, ends[not is_a_floor], color="C7", alpha=0.15, linewidth=0)
