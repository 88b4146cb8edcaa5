"""The numbers from which the report's plots are drawn."""

from __future__ import annotations

import math
from collections import defaultdict

from distcheck.adapters.probe.protocol import LOGGED, Kind
from distcheck.conformance.equiv.measure.experiment import Experiment
from distcheck.conformance.equiv.measure.rounding import Gap
from distcheck.reports.equiv.model import Measure

SERIES = {
    Kind.GRADIENT: "gradients",
    Kind.WEIGHT: "weight updates",
    Kind.OPTIMIZER: "optimizer state",
    Kind.STATE: "other variables",
    Kind.PREDICTION: "predictions",
    **dict.fromkeys(LOGGED, "losses and metrics"),
}
"""The curve in which each kind of quantity is plotted."""


def by_series(experiment: Experiment) -> dict[str, Measure]:
    series: dict[str, list[Gap]] = defaultdict(list)
    for key, gap in experiment.gaps.items():
        if name := SERIES.get(experiment.kind_of(key)):
            series[name].append(gap)
    return _measures(series)


def by_layer(experiment: Experiment) -> dict[str, Measure]:
    """A layer is what stands before the last slash of a variable's name."""
    baseline = experiment.baseline()
    layers: dict[str, list[Gap]] = defaultdict(list)
    for key in baseline.gradient_keys():
        if gap := experiment.gaps.get(key):
            label = baseline.quantities[key].label
            layers[label.rpartition("/")[0] or label].append(gap)
    return _measures(layers)


def _measures(groups: dict[str, list[Gap]]) -> dict[str, Measure]:
    """A group whose values are all zero has no relative difference, and is left out."""
    measures = {}
    for name, gaps in groups.items():
        if whole := math.hypot(*(gap.size for gap in gaps)):
            apart = math.hypot(*(gap.distance for gap in gaps)) / whole
            measures[name] = Measure(
                difference=apart if math.isfinite(apart) else None,
                noise=math.hypot(*(gap.noise for gap in gaps)) / whole,
                threshold=math.hypot(*(gap.threshold for gap in gaps)) / whole,
            )
    return measures
