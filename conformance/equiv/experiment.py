"""One step on both sides from equal state: what differs, beyond the program's own noise?"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distcheck.adapters.probe.archive import Archive, Array
from distcheck.conformance.equiv.batches import DRAWN, EVEN, Batch, Deal, reordered
from distcheck.conformance.equiv.outcomes import (
    COMBINATIONS,
    VARIABLES,
    Outcome,
    changed,
    difference,
    distance,
    pair,
    size,
)
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.sides import Side, SideFailed

COMPARED = ("gradient", *VARIABLES, "rate", "log", "batch log", "returned", "prediction")
_ROUNDOFF = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-24}
_NUDGES = {
    "bfloat16": (2.0**-10, 2.0**-8),
    "float16": (2.0**-13, 2.0**-11),
    "float32": (2.0**-23, 2.0**-16),
}
"""How far weights are moved to round some of them otherwise, and to round all of them anew."""
_ROUNDINGS = 64
"""A float32 value may be off by this many roundings, whatever the measured noise."""
_MARGIN = 4
"""A difference must be this many times the measured noise."""
_CONFIRMATIONS = 3
_ORDER_MATTERS = 1000
"""Reordering that moves a result this much further than rounding does is no rounding."""


@dataclass(frozen=True)
class Gap:
    """How far apart the sides are in one quantity. All are Euclidean norms."""

    distance: float
    size: float
    noise: float
    floor: float
    """What rounding may do, whatever the noise."""

    @property
    def threshold(self) -> float:
        return max(_MARGIN * self.noise, self.floor)

    @property
    def relative(self) -> float:
        return self.distance / self.size if self.size else math.inf if self.distance else 0.0


class Experiment:
    """Keeps every outcome that it was asked for, on disk, until it is closed."""

    def __init__(self, sides: Pair, action: str, state: Archive, batch: Batch, seed: int) -> None:
        self.sides, self.action, self.state, self.batch = sides, action, state, batch
        self.order_matters = False
        self.gaps: dict[str, Gap] = {}
        self._seed = seed
        self._outcomes: dict[tuple[bool, str], Outcome] = {}
        self._combinations: dict[str, str] = {}

    def close(self, keeping: Archive | None = None) -> None:
        for outcome in self._outcomes.values():
            if keeping not in outcome.archives:
                outcome.remove()

    def run(
        self,
        side: Side,
        deal: Deal = DRAWN,
        *,
        state: Archive | None = None,
        given: Outcome | None = None,
        taping: bool = False,
    ) -> Outcome:
        """Takes the step once more. The caller removes the outcome."""
        state, path = state or self.state, side.path()
        quantities = side.ask(
            do="run",
            action=self.action,
            batch=self.batch.request(deal, joined=side.alone),
            state=str(state.path),
            step=self.sides.steps_taken,
            own=side.own,
            given=given and str(given.archives[0].path),
            taping=taping,
            out=path,
        )[0]["quantities"]
        rows = deal.rows(self.batch.sizes)
        archives = side.archives(path)
        return Outcome(archives, quantities, state, dict(side.own), rows, self._combinations)

    def many(self, deal: Deal = DRAWN) -> Outcome:
        return self._kept(self.sides.many, deal)

    def one(self, deal: Deal = DRAWN) -> Outcome:
        return self._kept(self.sides.one, deal)

    def _kept(self, side: Side, deal: Deal) -> Outcome:
        deal = DRAWN if deal is EVEN and self.batch.even else deal
        if (side.alone, deal.name) not in self._outcomes:
            both = side.alone and len(deal.rows(self.batch.sizes)) == self.sides.replicas
            outcome = self.run(side, deal, given=self.many(deal) if both else None, taping=True)
            self._outcomes[side.alone, deal.name] = outcome
        return self._outcomes[side.alone, deal.name]

    def start(self) -> None:
        """Takes the step on both sides. A failure is the subject's only if it has it alone."""
        try:
            self.many()
        except SideFailed:
            self.run(self.sides.one).remove()
            raise
        self.one()

    @property
    def precision(self) -> str:
        """The coarsest dtype that the step computes in."""
        used = {*self.sides.marks, *(about["dtype"] for about in self.sides.variables.values())}
        return max({*used, "float32"} & set(_ROUNDOFF), key=_ROUNDOFF.__getitem__)

    def keys(self) -> list[str]:
        many, one, variables = self.many(), self.one(), self.sides.variables
        return [
            key
            for key, about in (one.quantities | many.quantities).items()
            if about["kind"] in COMPARED
            and (about["kind"] == "gradient" or (key in many.quantities and key in one.quantities))
            and ("variable" not in about or about["variable"] in variables)
            and not (key in variables and variables[key]["is_rate"])
        ]

    def about(self, key: str) -> dict[str, str]:
        return self.one().quantities.get(key) or self.many().quantities[key]

    def measure(self) -> None:
        """Finds each quantity's gap, and its noise: how far rounding alone moves it on one side."""
        many, one, side = self.many(), self.one(), self.sides.one
        for key in many.keys("returned"):
            self._combinations[key] = self._best_combination(key)
        shuffled = self.run(side, reordered(self._seed), given=many)
        with self._nudged(self._seed, _NUDGES[self.precision][0]) as state:
            nudged = self.run(side, state=state, given=many)
            rows, counts = {}, {}
            for key in self.keys():
                copies, value = pair(many, one, key)
                apart = max(distance(copy, value) for copy in copies)
                moved = [distance(probe.value(key), value) for probe in (shuffled, nudged)]
                rows[key] = (apart, size(value), *(m if math.isfinite(m) else 0.0 for m in moved))
                if self.about(key)["kind"] == "gradient":
                    counts[key] = value.size
        shuffled.remove()
        nudged.remove()

        results = [row for key, row in rows.items() if self.about(key)["kind"] != "state"]
        self.order_matters = any(
            by_order > max(_ORDER_MATTERS * by_nudge, 0.01 * norm) > 0
            for _, norm, by_order, by_nudge in results
        )
        # A gradient that is zero by cancellation, such as a bias's before a normalisation, is
        # rounded at the scale of the others.
        whole = math.hypot(*(rows[key][1] for key in counts))
        typical = whole / math.sqrt(sum(counts.values()) or 1)
        for key, (apart, norm, by_order, by_nudge) in rows.items():
            noise = by_nudge if self.order_matters else max(by_order, by_nudge)
            floor = self._floor(key, max(norm, typical * math.sqrt(counts.get(key, 0))))
            self.gaps[key] = Gap(apart, norm, noise, floor)

    def _floor(self, key: str, norm: float) -> float:
        about, fine = self.about(key), _ROUNDINGS * _ROUNDOFF["float32"]
        exact = about["kind"] in ("rate", "optimizer") or about.get("forced")
        floor = norm * (fine if exact else max(fine, 2 * _ROUNDOFF[self.precision]))
        if about["kind"] not in VARIABLES:
            return floor
        dtype = self.sides.variables[key]["dtype"]
        if "float" not in dtype and "complex" not in dtype:
            return 0.0
        # A change is known only as well as the values before and after it are stored.
        return floor + 4 * _ROUNDOFF.get(dtype, _ROUNDOFF["float32"]) * size(self.one().before(key))

    def _best_combination(self, key: str) -> str:
        def apart(how: str) -> float:
            try:
                return distance(self.many().combined(key, how), self.one().value(key))
            except ValueError:  # The replicas' shapes do not allow it.
                return math.nan

        distances = {how: apart(how) for how in COMBINATIONS}
        possible = {how: d for how, d in distances.items() if not math.isnan(d)}
        nearest = min(possible, key=possible.__getitem__)
        if possible[nearest] <= 0.01 * size(self.one().value(key)):
            return nearest
        usual = [how for how in ("sum", "mean") if how in possible]
        return min(usual or possible, key=possible.__getitem__)

    @contextlib.contextmanager
    def _nudged(self, seed: int, amount: float) -> Iterator[Archive]:
        """Yields the state with each weight moved at random, by up to a part `amount` of itself."""
        generator = np.random.default_rng(seed)

        def nudge(key: str, value: Array) -> Array:
            if self.sides.variables.get(key, {}).get("role") != "weight" or value.dtype.kind != "f":
                return value
            parts = 2 * amount * (generator.random(value.shape, np.float32) - 0.5)
            return np.asarray(value + value * parts, value.dtype)

        state = changed(self.state, self.sides.one.path(), nudge)
        try:
            yield state
        finally:
            state.remove()

    def suspects(self) -> list[str]:
        return [key for key, gap in self.gaps.items() if gap.distance > gap.threshold]

    def confirm(self, keys: list[str]) -> list[str]:
        """Returns those whose difference stays the same under other rounding.

        Noise has a heavy tail: one ReLU that rounds to the other side of zero changes a whole
        gradient. But from slightly different weights that does not happen again, and a fault does.
        """
        for attempt in range(1, _CONFIRMATIONS + 1):
            if not keys:
                break
            seed = self._seed + 1000 * attempt
            deal = DRAWN if self.order_matters else reordered(seed)
            with self._nudged(seed, _NUDGES[self.precision][1]) as state:
                many = self.run(self.sides.many, deal, state=state)
                one = self.run(self.sides.one, deal, state=state, given=many)
                keys = [key for key in keys if self._persists(key, many, one)]
            many.remove()
            one.remove()
        return keys

    def _persists(self, key: str, many: Outcome, one: Outcome) -> bool:
        def differences(many: Outcome, one: Outcome) -> list[Array | None]:
            copies, value = pair(many, one, key)
            return [difference(copy, value) for copy in copies]

        first, again = differences(self.many(), self.one()), differences(many, one)
        if any(found is None for found in first):
            return any(found is None for found in again)
        return any(
            before is not None
            and after is not None
            and size(before) > self.gaps[key].threshold
            and distance(after, before) < size(before) / 2
            for before, after in zip(first, again, strict=False)
        )

    def is_repeatable(self) -> bool:
        """Whether the step gives the same twice on one replica, but for the order of threads."""
        again, one = self.run(self.sides.one, given=self.many()), self.one()
        moved = [
            distance(again.value(key), one.value(key)) > max(gap.floor, 0.001 * gap.size)
            for key, gap in self.gaps.items()
            if key in one.quantities
        ]
        again.remove()
        return not any(moved)
