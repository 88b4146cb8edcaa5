"""The page of `distcheck bench`: one file, with no script, that needs no network."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from distcheck.reports.bench.drawing import Drawing
from distcheck.reports.bench.model import COPY, HEADINGS, LEGEND, Bench, Race, size_text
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
            legend=LEGEND,
            races=[(race, _measured(race)) for race in bench.races()],
            model=model,
            predicted=[_predicted(size, curves) for size, curves in model.seconds.items()],
            algorithms=algorithms,
        )
    )
    return printable(page)


def _measured(race: Race) -> list[Markup]:
    """Plots the time and the bus bandwidth, each with a bar from quartile to quartile."""
    times, bandwidths = _axes("size per rank"), _axes("size per rank")
    for (label, timings), marker in zip(race.by_label().items(), itertools.cycle(_MARKERS)):
        style: dict[str, Any] = {"marker": marker, "markersize": 4}
        if label == COPY:
            style = {"linestyle": "--", "color": "C7"}
        sizes = [timing.size for timing in timings]
        seconds = np.array([(t.seconds, *t.quartiles) for t in timings]).T
        gigabytes = np.array([race.bus_bandwidth(t) * t.seconds / 1e9 for t in timings])
        for axes, (median, *ends) in (times, seconds), (bandwidths, gigabytes / seconds):
            bars = np.abs(np.sort(ends, axis=0) - median)
            axes.errorbar(sizes, median, bars, capsize=3, label=label, **style)
    sizes = sorted(race.by_size())
    ticks = sizes[:: math.ceil(len(sizes) / _MOST_TICKS)]
    for axes in times, bandwidths:
        axes.set_xticks(ticks, list(map(size_text, ticks)))
    bandwidths.yaxis.set_major_formatter("{x:g} GB/s")
    return [
        _svg(times, "Time of one call: lower is faster"),
        _svg(bandwidths, "Bus bandwidth: higher is faster"),
    ]


def _predicted(size: int, curves: Curves) -> Markup:
    axes = _axes("ranks")
    for (name, points), marker in zip(curves.items(), itertools.cycle(_MARKERS)):
        axes.plot(*zip(*points, strict=True), marker=marker, markersize=4, label=name)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return _svg(axes, f"{size_text(size)} per rank")


def _axes(across: str) -> Any:
    """Returns empty logarithmic axes, with seconds upwards."""
    from matplotlib.ticker import EngFormatter

    axes = plots.figure(*_INCHES).subplots()
    axes.set(xscale="log", yscale="log", xlabel=across)
    axes.yaxis.set_major_formatter(EngFormatter("s"))
    axes.tick_params("x", labelsize="small")
    axes.minorticks_off()
    axes.grid()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Any, title: str) -> Markup:
    axes.set_title(title, fontsize="medium")
    axes.figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return plots.inline_svg(axes.figure, title)
