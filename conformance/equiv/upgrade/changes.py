"""Finds the component of a program that acts otherwise now, and what is known of the reason."""

from __future__ import annotations

import math
from dataclasses import dataclass

from distcheck.adapters.keras_versions import is_keras_2
from distcheck.adapters.probe.archive import Archive
from distcheck.adapters.probe.protocol import LOGGED, Component, Inspect, Inspected, Kind, Setting
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.cause import Cause, Remedy
from distcheck.conformance.equiv.causes import computation, default, unexplained
from distcheck.conformance.equiv.measure.arrays import as_floats, distance, norm
from distcheck.conformance.equiv.measure.experiment import Experiment
from distcheck.conformance.equiv.results import Culprit
from distcheck.conformance.equiv.setup.side import Side, SideFailed

_OF_THE_OPTIMIZER = (Kind.RATE, Kind.WEIGHT, Kind.OPTIMIZER)
_ONLY_SPELT_OTHERWISE = ("name", "dtype", "reduction", "data_format", "seed", "implementation")
_HARD_SIGMOID = "`hard_sigmoid` is `0.2 * x + 0.5` in Keras 2, and `x / 6 + 0.5` in Keras 3."
_OLD_HARD_SIGMOID = Remedy(
    "For the old function, pass\n    lambda x: tf.clip_by_value(0.2 * x + 0.5, 0.0, 1.0)"
)
_FLAT_LABELS = (
    "The labels have one axis less than the predictions. Keras 2 then compared every label with "
    "every prediction, and Keras 3 compares each with its own."
)
_SHAPE_THE_LABELS = Remedy(
    "Give the labels the shape of the predictions. Both versions then give the new result."
)


@dataclass(frozen=True)
class ComponentChange:
    """A component that acts otherwise than in the old environment."""

    cause: Cause
    culprit: Culprit
    known: str = ""
    """What is known to have changed."""


_UNKNOWN = ComponentChange(unexplained.CAUSE, Culprit())


class ChangeFinder:
    """The search for the layer, loss, metric or optimizer that has changed, within one step."""

    def __init__(self, experiment: Experiment) -> None:
        sides, self._experiment = experiment.sides, experiment
        old_keras, new_keras = sides.baseline.observed.keras, sides.subject.observed.keras
        self._keras_differs = is_keras_2(old_keras) != is_keras_2(new_keras)
        # The calls of several replicas would be mixed up. One replica is asked later.
        self._old, before = self._inspect(sides.baseline, stepping=sides.replicas == 1)
        self._new, now = self._inspect(sides.subject, stepping=sides.replicas == 1)
        self._first_to_differ = self._first_other_output(before, now) if before and now else None
        for outputs in filter(None, (before, now)):
            outputs.remove()

    def behind(self, key: str) -> ComponentChange:
        """Returns the change that the difference in this quantity comes from."""
        experiment = self._experiment
        quantity, subject = experiment.quantity(key), experiment.subject().quantities
        weights = [experiment.quantity(each) for each in experiment.baseline().keys(Kind.WEIGHT)]
        updated = [weight for weight in weights if weight.location]
        gradients_differ = Kind.GRADIENT in map(experiment.kind_of, experiment.suspects())
        same_gradient = not gradients_differ or all(each.used_given_gradient for each in updated)
        # With the same gradient, only the optimizer can make another update.
        may_be_the_optimizer = same_gradient or quantity.kind is Kind.RATE
        if quantity.kind in _OF_THE_OPTIMIZER and updated and may_be_the_optimizer:
            own = [weight for weight in updated if weight.variable in quantity.variable] or updated
            return self._other_setting("schedule") or self._at(subject[own[0].variable].location)
        if self._first_to_differ:
            return self._change(self._first_to_differ)
        metric = subject.get(key, quantity).location
        if quantity.kind in LOGGED and metric and "loss" not in quantity.logged_as:
            return self._at(metric)
        return self._other_setting("layer") or self._other_setting("loss") or _UNKNOWN

    def _inspect(
        self, side: Side, *, stepping: bool
    ) -> tuple[dict[str, Component], Archive | None]:
        """Returns a side's components and, with `stepping`, what each gives in this step."""
        step = self._experiment.request(side) if stepping else None
        try:
            reply = side.ask(Inspect(step=step), Inspected)[0]
        except SideFailed:
            if not (stepping and side.is_usable):
                raise
            return self._inspect(side, stepping=False)  # The step runs only as a graph.
        return reply.components, side.archives(step.out)[0] if step else None

    def _first_other_output(self, before: Archive, now: Archive) -> str | None:
        """Returns the first layer or loss that gives something else. Its input was the same."""
        tolerance = self._experiment.precision.tensor_tolerance
        for key in now.members:
            old, new = (list(map(as_floats, outputs.get(key))) for outputs in (before, now))
            if len(old) == len(new) and any(
                distance(b.ravel(), a.ravel()) > tolerance * norm(a)
                for a, b in zip(old, new, strict=True)
            ):
                return str(key)
        return None

    def _other_setting(self, category: str) -> ComponentChange | None:
        """Returns the first component of this category whose settings differ."""
        keys = (key for key, component in self._new.items() if component.category == category)
        return next((self._change(key) for key in keys if self._other_settings(key)), None)

    def _at(self, location: Location) -> ComponentChange:
        """Returns what is known of the optimizer or the metric that is created there."""
        keys = [key for key, each in self._new.items() if location and each.location == location]
        return self._change(keys[0]) if keys else _UNKNOWN

    def _change(self, key: str) -> ComponentChange:
        component = self._new[key]
        if settings := self._other_settings(key):
            return _other_default(component.location, settings)
        known, remedy = "", None
        if self._keras_differs and "hard_sigmoid" in component.settings.values():
            known, remedy = _HARD_SIGMOID, _OLD_HARD_SIGMOID
        elif self._keras_differs and component.has_flat_labels:
            known, remedy = _FLAT_LABELS, _SHAPE_THE_LABELS
        does = "gives another result for the same input"
        return ComponentChange(
            computation.CAUSE, Culprit.that(component.location, does, remedy), known
        )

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


def _other_default(
    location: Location, settings: dict[str, tuple[Setting, Setting]]
) -> ComponentChange:
    known, arguments = [], []
    for name, (old, new) in settings.items():
        known.append(f"`{name}` was {_shown(old)}, and is {_shown(new)}.")
        arguments.append(f"{name.rpartition('.')[2]}={_shown(old)}")
    remedy = Remedy(f"To keep the old behaviour, pass {', '.join(arguments)}.")
    if "hard_sigmoid" in [old for old, _ in settings.values()]:
        known.append(_HARD_SIGMOID)
        remedy = _OLD_HARD_SIGMOID
    culprit = Culprit.that(location, "is left to a default", remedy)
    return ComponentChange(default.CAUSE, culprit, " ".join(known))


def _same(one: Setting, other: Setting) -> bool:
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=1e-6)
    return str(one).lower() == str(other).lower() or not (one or other)


def _shown(setting: Setting) -> str:
    return f"{setting:.6g}" if isinstance(setting, float) else repr(setting)
