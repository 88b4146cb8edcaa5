"""Finds the piece of a program that acts otherwise now, and what is known of the reason."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from distcheck.adapters.probe.archive import Archive
from distcheck.adapters.probe.protocol import Component, Setting
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.experiment import Experiment
from distcheck.conformance.equiv.locating.places import ROUNDING, Place, said
from distcheck.conformance.equiv.outcomes import distance, size, wide
from distcheck.conformance.equiv.sides import SideFailed

_ONLY_SPELT_OTHERWISE = ("name", "dtype", "reduction", "data_format", "seed", "implementation")
_HARD_SIGMOID = (
    "`hard_sigmoid` is `0.2 * x + 0.5` in Keras 2, and `x / 6 + 0.5` in Keras 3.",
    "For the old function, pass\n    lambda x: tf.clip_by_value(0.2 * x + 0.5, 0.0, 1.0)",
)
_FLAT_LABELS = (
    "The labels have one axis less than the predictions. Keras 2 then compared every label with "
    "every prediction, and Keras 3 compares each with its own.",
    "Give the labels the shape of the predictions. Both versions then give the new result.",
)


@dataclass(frozen=True)
class Change:
    cause: str
    place: Place
    known: str = ""
    remedy: str = ""


class Pieces:
    """Those that both sides have, as one step has used them."""

    def __init__(self, experiment: Experiment) -> None:
        pair = experiment.pair
        self._rounding = ROUNDING[experiment.precision]
        self._other_keras = pair.baseline.observed.keras[:2] != pair.subject.observed.keras[:2]
        # The calls of several replicas would be mixed up. One replica is asked later.
        self._old, before = _inspect(experiment, "baseline", stepping=pair.replicas == 1)
        self._new, now = _inspect(experiment, "subject", stepping=pair.replicas == 1)
        self._first = next(self._differing(before, now), "") if before and now else ""
        for archive in filter(None, (before, now)):
            archive.remove()

    def _differing(self, before: Archive, now: Archive) -> Iterator[str]:
        for key in now.members:
            old, new = ([wide(value) for value in side.get(key)] for side in (before, now))
            if len(old) == len(new) and any(
                distance(b.ravel(), a.ravel()) > self._rounding * size(a)
                for a, b in zip(old, new, strict=True)
            ):
                yield key

    def of_the_outputs(self) -> Change | None:
        """The first layer or loss that gives something else. What it was given was the same."""
        return self._change(self._first) if self._first else None

    def of_a_setting(self, sort: str) -> Change | None:
        """The first piece of this sort whose settings differ."""
        keys = (key for key, piece in self._new.items() if piece.category == sort)
        return next((self._change(key) for key in keys if self._other_settings(key)), None)

    def at(self, spot: Location) -> Change:
        """What is known of the optimizer or the metric that is made there."""
        keys = [key for key, piece in self._new.items() if spot and piece.location == spot]
        return self._change(keys[0]) if keys else Change("unexplained", Place())

    def _change(self, key: str) -> Change:
        piece = self._new[key]
        if settings := self._other_settings(key):
            known = " ".join(
                f"`{name}` was {_shown(old)}, and is {_shown(new)}."
                for name, (old, new) in settings.items()
            )
            given = ", ".join(
                f"{name.rpartition('.')[2]}={_shown(old)}" for name, (old, _) in settings.items()
            )
            remedy = f"To keep the old behaviour, pass {given}."
            if "hard_sigmoid" in [old for old, _ in settings.values()]:
                known, remedy = f"{known} {_HARD_SIGMOID[0]}", _HARD_SIGMOID[1]
            return Change("default", said(piece.location, "is left to a default"), known, remedy)
        reason = ("", "")
        if self._other_keras and "hard_sigmoid" in piece.settings.values():
            reason = _HARD_SIGMOID
        elif self._other_keras and piece.has_flat_labels:
            reason = _FLAT_LABELS
        does = "gives another result for the same input"
        return Change("computation", said(piece.location, does), *reason)

    def _other_settings(self, key: str) -> dict[str, tuple[Setting, Setting]]:
        old, new = (self._old[key].settings if key in self._old else {}), self._new[key].settings
        return {
            name: (old[name], new[name])
            for name in old
            if name in new
            and name.rpartition(".")[2] not in _ONLY_SPELT_OTHERWISE
            and (new.get("use_ema") or not name.startswith("ema_"))
            and not _same(old[name], new[name])
        }


def _inspect(
    experiment: Experiment, name: str, *, stepping: bool
) -> tuple[dict[str, Component], Archive | None]:
    side = getattr(experiment.pair, name)
    try:
        return experiment.inspect(side, stepping=stepping)
    except SideFailed:
        if not (stepping and side.usable):
            raise
        return experiment.inspect(side, stepping=False)  # The step runs only as a graph.


def _same(one: Setting, other: Setting) -> bool:
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=1e-6)
    return str(one).lower() == str(other).lower() or not (one or other)


def _shown(setting: Setting) -> str:
    return f"{setting:.6g}" if isinstance(setting, float) else repr(setting)
