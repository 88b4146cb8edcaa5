"""Fills in the parts of the report that describe the run, and that its plots are drawn from."""

from __future__ import annotations

import math
import re
from collections import defaultdict

import numpy as np

from distcheck.adapters.probe.protocol import LOGGED, Kind
from distcheck.adapters.subjects.subject import Description
from distcheck.conformance.equiv.experiment import Experiment, Gap
from distcheck.conformance.equiv.outcomes import both
from distcheck.conformance.equiv.request import Request
from distcheck.reports.equiv.model import Equivalence, Measure, Step

SERIES = {
    Kind.GRADIENT: "gradients",
    Kind.WEIGHT: "weight updates",
    Kind.OPTIMIZER: "optimizer state",
    Kind.STATE: "other variables",
    Kind.PREDICTION: "predictions",
    **dict.fromkeys(LOGGED, "losses and metrics"),
}


def describe_setting(report: Equivalence, request: Request, description: Description) -> None:
    request.subject.require_replicas(request.replicas, description)
    report.replicas, report.environment = description.replicas, description.environment
    devices = [
        re.sub(r"(?i).*(?:/device:|/)(\w+:\d+)$", r"\1", d).upper() for d in description.devices
    ]
    workers = len(request.subject.ranks())
    report.devices = devices or ["GPU:0" if request.subject.gpu else "CPU:0"]
    if description.is_on_gpus:
        report.add_note(
            "On the GPUs, TF32 was switched off and deterministic ops were asked for. Real "
            "training with TF32 rounds far more coarsely."
        )
    if workers > 1:
        report.devices = [f"{d} of worker {n}" for n in range(workers) for d in report.devices]


def add_step(report: Equivalence, experiment: Experiment, number: int, *, differs: bool) -> None:
    series: dict[str, list[Gap]] = defaultdict(list)
    for key, gap in experiment.gaps.items():
        if name := SERIES.get(experiment.about(key).kind):
            series[name].append(gap)
    step = Step(
        stage=len(report.stages),
        step=number,
        action=experiment.action,
        rows=experiment.batch.sizes,
        synchronised=experiment.pair.hides_batch_norm and not experiment.as_written,
        measures={name: m for name, gaps in series.items() if (m := _measure(gaps))},
        differs=differs,
    )
    earlier = any(other.differs for other in report.steps)
    if experiment.action == "train" and (not report.ratios or (differs and not earlier)):
        report.ratio_step, report.ratios = number, ratios(experiment)
    report.steps.append(step)


def by_layer(experiment: Experiment) -> dict[str, Measure]:
    """A layer is what stands before the last slash of a variable's name."""
    baseline = experiment.baseline()
    layers: dict[str, list[Gap]] = defaultdict(list)
    for key in baseline.keys(baseline.descent):
        if gap := experiment.gaps.get(key):
            label = baseline.quantities[key].label
            layers[label.rpartition("/")[0] or label].append(gap)
    return {name: measure for name, gaps in layers.items() if (measure := _measure(gaps))}


def _measure(gaps: list[Gap]) -> Measure | None:
    if not (whole := math.hypot(*(gap.size for gap in gaps))):
        return None
    apart = math.hypot(*(gap.distance for gap in gaps)) / whole
    return Measure(
        difference=apart if math.isfinite(apart) else None,
        noise=math.hypot(*(gap.noise for gap in gaps)) / whole,
        threshold=math.hypot(*(gap.threshold for gap in gaps)) / whole,
    )


def ratios(experiment: Experiment) -> dict[str, float]:
    """The part of the replicas' gradient that lies along one replica's, over the latter."""
    subject, baseline, found = experiment.subject(), experiment.baseline(), {}
    for key in baseline.keys(baseline.descent):
        gap = experiment.gaps.get(key)
        if gap and gap.size > gap.threshold and math.isfinite(gap.distance):
            copies, value = both(subject, baseline, key)
            ratio = float(np.vdot(copies[0], value)) / gap.size**2
            if math.isfinite(ratio):
                found[baseline.quantities[key].label] = ratio
    return found
