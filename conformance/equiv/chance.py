"""The random draws of a step: how they belong to rows, and whether the replicas draw alike."""

from __future__ import annotations

import math

from distcheck.adapters.probe.protocol import DrawLayout, Kind, RandomDraw
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.batches import reordered
from distcheck.conformance.equiv.experiment import Experiment
from distcheck.conformance.equiv.outcomes import distance, size

_SAME = 0.02
"""Reordering the rows moves a result by less than this, if each keeps its draws."""
_TELLING_SIZE = 16
"""Two draws of so many numbers are not equal by chance."""


def lay_out(experiment: Experiment) -> bool:
    """Finds the layout of each new draw. Says whether the step must be taken again with them."""
    subject, baseline = experiment.subject().draws, experiment.baseline().draws
    layouts = experiment.pair.layouts[experiment.action]
    rows, total = experiment.batch.sizes[0], sum(experiment.batch.sizes)
    for key in subject.keys() ^ baseline.keys():
        draw = subject.get(key) or baseline[key]
        experiment.pair.baseline.observed.randomness["a draw that only one side makes"] = (
            draw.location
        )
    telling = 0 < rows < total and experiment.pair.baseline.is_alone
    new = sorted(subject.keys() & baseline.keys() - layouts.keys()) if telling else []
    for key in new:
        layouts[key] = _by_shape(subject[key].shapes[0], baseline[key].shapes[0], rows, total)
    merged = [
        key
        for key in new
        if layouts[key].kind == "rows" and subject[key].shapes[0][layouts[key].axes[0]] > rows
    ]
    for manner in ("rows", "tiles", "alike") if merged else ():
        layouts |= {key: layouts[key].model_copy(update={"kind": manner}) for key in merged}
        if manner == "alike" or _rows_keep_their_draws(experiment):
            break
    return any(not layouts[key] == subject[key].layout == baseline[key].layout for key in new)


def _by_shape(part: list[int], whole: list[int], rows: int, total: int) -> DrawLayout:
    """`part` is the shape on a replica with `rows` rows, and `whole` that on the baseline."""
    axes = [axis for axis, (a, b) in enumerate(zip(part, whole, strict=True)) if a != b]
    if not axes:
        return DrawLayout(kind="shared")
    each, rest = divmod(part[axes[0]], rows)
    by_rows = len(axes) == 1 and not rest and whole[axes[0]] == each * total
    return DrawLayout(kind="rows" if by_rows else "alike", axes=axes)


def _rows_keep_their_draws(experiment: Experiment) -> bool:
    side = experiment.pair.baseline
    first, second = experiment.run(side), experiment.run(side, reordered(0))
    keys = list(first.keys(Kind.GRADIENT)) or list(first.keys(Kind.WEIGHT, Kind.LOG))
    apart = math.hypot(*(distance(second.value(key), first.value(key)) for key in keys))
    whole = math.hypot(*(size(first.value(key)) for key in keys))
    first.remove()
    second.remove()
    return apart <= _SAME * whole


def equal_on_replicas(experiment: Experiment) -> list[RandomDraw]:
    """The draws for rows that two replicas would really have made alike."""
    layouts = experiment.pair.layouts[experiment.action]
    return [
        draw
        for key, draw in experiment.subject().draws.items()
        if key in layouts and layouts[key].kind != "shared" and has_twins(draw)
    ]


def has_twins(draw: RandomDraw) -> bool:
    sizes = map(math.prod, draw.shapes)
    digests = [d for d, count in zip(draw.digests, sizes, strict=True) if count >= _TELLING_SIZE]
    return len(set(digests)) < len(digests)


def not_by_row(experiment: Experiment) -> list[Location]:
    """The places of draws in which different rows have had to share their numbers."""
    layouts = experiment.pair.layouts[experiment.action]
    return [
        draw.location
        for key, draw in experiment.baseline().draws.items()
        if key in layouts
        and (layouts[key].kind == "alike" or (layouts[key].kind == "shared" and draw.repeated))
    ]
