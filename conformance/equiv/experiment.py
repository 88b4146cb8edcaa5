"""One step on both sides from equal state: what differs, beyond the program's own noise?"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe.archive import Archive, Array
from distcheck.adapters.probe.protocol import (
    SHARED,
    Action,
    Component,
    Inspect,
    Inspected,
    Kind,
    Quantity,
    Stepped,
    TakeStep,
    Variable,
)
from distcheck.conformance.equiv.batches import DRAWN, EVEN, Batch, Deal, reordered
from distcheck.conformance.equiv.locating.flow import Flow, Record
from distcheck.conformance.equiv.outcomes import (
    COMBINATIONS,
    PER_REPLICA,
    Outcome,
    ShapesDiffer,
    both,
    changed,
    difference,
    distance,
    size,
)
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.sides import Side, SideFailed

COMPARED = list(Kind)[: list(Kind).index(Kind.TAPE)]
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
_THREADS = 0.001
"""Sums in another order of threads move a result by less than this part of its scale."""


@dataclass(frozen=True)
class Gap:
    """How far apart the sides are in one quantity. All are Euclidean norms."""

    distance: float
    size: float
    scale: float
    """The size at which it is rounded, which is larger if it is small by cancellation."""
    noise: float
    floor: float
    """What rounding may do, whatever the noise."""

    @property
    def threshold(self) -> float:
        return max(_MARGIN * self.noise, self.floor)

    @property
    def of_a_repeat(self) -> float:
        """How far it may move when the very same step is taken again."""
        return max(self.floor, _THREADS * self.scale)

    @property
    def relative(self) -> float:
        return self.distance / self.size if self.size else math.inf if self.distance else 0.0


class Experiment:
    """Keeps every outcome that it was asked for, on disk, until it is closed."""

    def __init__(
        self, pair: Pair, action: Action, batch: Batch, seed: int, *, as_written: bool = False
    ) -> None:
        self.pair, self.action, self.state, self.batch = pair, action, pair.state, batch
        self.order_matters = False
        self.gaps: dict[str, Gap] = {}
        self._seed, self.as_written = seed, as_written
        self._taping = any(variable.is_loss_scale for variable in pair.variables.values())
        self._outcomes: dict[tuple[bool, str], Outcome] = {}
        self._combinations: dict[str, str] = {}
        self._flows: dict[str, Flow] = {}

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
        only: list[str] | None = None,
    ) -> Outcome:
        """Takes the step once more. The caller removes the outcome."""
        state = state or self.state
        request = self._request(side, deal, state, given).model_copy(update={"only": only})
        first, *others = side.ask(request, Stepped)
        for key, draw in (item for reply in others for item in reply.draws.items()):
            if key in first.draws:
                first.draws[key].shapes += draw.shapes
                first.draws[key].digests += draw.digests
        archives, rows = side.archives(request.out), deal.rows(self.batch.sizes)
        return Outcome(
            archives,
            first.quantities,
            first.draws,
            state,
            request.own_values,
            rows,
            self._combinations,
        )

    def _request(self, side: Side, deal: Deal, state: Archive, given: Outcome | None) -> TakeStep:
        return TakeStep(
            action=self.action,
            batch=self.batch.dealt(deal, joined=side.is_alone),
            state=str(state.path),
            own_values=side.own,
            step=self.pair.steps_taken,
            given_gradients=str(given.archives[0].path) if given else None,
            with_tape_gradients=self._taping and state is self.state,
            layouts=self.pair.layouts[self.action],
            out=side.path(),
            batch_norm_as_written=self.as_written and self.pair.synchronised,
        )

    def flow(self, deal: Deal) -> Flow:
        """Records the ops of the step, taken eagerly. There are none if it needs a graph."""
        deal = DRAWN if deal is EVEN and self.batch.even else deal
        if deal.name not in self._flows:
            records: list[Record] = []
            try:
                records += self._record(self.pair.baseline, deal, self.subject(deal))
                records += self._record(self.pair.subject, deal, None) if records else []
            except SideFailed as failure:  # The program needs its own size of batch.
                if not failure.side.usable:
                    why = f"its step cannot be taken eagerly, to find the line: {failure}"
                    raise CannotRun(why) from None
            rows = sum(map(len, deal.rows(self.batch.sizes)))
            self._flows[deal.name] = Flow(records[1:], records[:1], self.pair.replicas, rows)
            for record in records:
                record.profiles.remove()
        return self._flows[deal.name]

    def _record(self, side: Side, deal: Deal, given: Outcome | None) -> list[Record]:
        request = self._request(side, deal, self.state, given)
        replies = side.ask(request.model_copy(update={"recording": True}), Stepped)
        archives = side.archives(request.out)
        if all(reply.is_complete for reply in replies):
            return [
                Record(reply.ops, found) for reply, found in zip(replies, archives, strict=True)
            ]
        for found in archives:
            found.remove()
        return []

    def inspect(self, side: Side, *, stepping: bool) -> tuple[dict[str, Component], Archive | None]:
        """Returns the program's pieces, and with `stepping`, what each gives in this step."""
        step = self._request(side, DRAWN, self.state, None) if stepping else None
        reply = side.ask(Inspect(step=step), Inspected)[0]
        return reply.components, side.archives(step.out)[0] if step else None

    def subject(self, deal: Deal = DRAWN) -> Outcome:
        return self._kept(self.pair.subject, deal)

    def baseline(self, deal: Deal = DRAWN) -> Outcome:
        return self._kept(self.pair.baseline, deal)

    def _kept(self, side: Side, deal: Deal) -> Outcome:
        deal = DRAWN if deal is EVEN and self.batch.even else deal
        if (side.is_baseline, deal.name) not in self._outcomes:
            forced = side.is_baseline and len(deal.rows(self.batch.sizes)) == self.pair.replicas
            outcome = self.run(side, deal, given=self.subject(deal) if forced else None)
            self._outcomes[side.is_baseline, deal.name] = outcome
        return self._outcomes[side.is_baseline, deal.name]

    def start(self) -> None:
        """Takes the step on both sides. A failure is the subject's only if it has it alone."""
        try:
            self.subject()
        except SideFailed:
            self.run(self.pair.baseline).remove()
            raise
        self.baseline()

    def start_taping(self) -> None:
        """From now on, outcomes also have the gradients as the tape returns them."""
        if not self._taping:
            self._taping = True
            self.close()
            self._outcomes.clear()

    @functools.cached_property
    def precision(self) -> str:
        """The coarsest dtype that the step computes in."""
        used = {
            *(f.value for f in self.pair.facts),
            *(v.dtype for v in self.pair.variables.values()),
        }
        return max({*used, "float32"} & set(_ROUNDOFF), key=_ROUNDOFF.__getitem__)

    def keys(self) -> list[str]:
        subject, baseline, variables = self.subject(), self.baseline(), self.pair.variables
        return [
            key
            for key, about in (baseline.quantities | subject.quantities).items()
            if about.kind in COMPARED
            and (
                about.kind == Kind.GRADIENT
                or (key in subject.quantities and key in baseline.quantities)
            )
            and (not about.variable or about.variable in variables)
            and not (key in variables and variables[key].is_rate)
            and key not in self.pair.left_out
        ]

    def about(self, key: str) -> Quantity:
        return self.baseline().quantities.get(key) or self.subject().quantities[key]

    def measure(self) -> None:
        """Finds each quantity's gap, as yet without its noise."""
        subject, baseline = self.subject(), self.baseline()
        for key in subject.keys(*PER_REPLICA):
            self._combinations[key] = self._best_combination(key)
        norms, counts, descent = {}, {}, baseline.descent
        for key in self.keys():
            copies, value = both(subject, baseline, key)
            norms[key] = max(distance(copy, value) for copy in copies), size(value)
            if self.about(key).kind == descent:
                counts[key] = value.size
        # A gradient that is zero by cancellation, such as a bias's before a normalisation, is
        # rounded at the scale of the others.
        whole = math.hypot(*(norms[key][1] for key in counts))
        typical = whole / math.sqrt(sum(counts.values()) or 1)
        for key, (apart, norm) in norms.items():
            scale = max(norm, typical * math.sqrt(counts.get(key, 0)))
            self.gaps[key] = Gap(apart, norm, scale, 0.0, self._floor(key, scale))

    def measure_noise(self) -> None:
        """Finds how far rounding alone moves each quantity on one side."""
        # What is updated with the other side's gradient does not depend on the rows or the weights.
        suspects, forced = set(self.suspects()), self._follows_the_given_gradient()
        keys = [key for key in self.gaps if key in suspects or key not in forced]
        by_order = self._moves(keys, reordered(self._seed))
        with self._nudged(self._seed, _NUDGES[self.precision][0]) as state:
            by_nudge = self._moves(keys, DRAWN, state)
        self.order_matters = any(
            by_order[key] > max(_ORDER_MATTERS * by_nudge[key], 0.01 * self.gaps[key].size) > 0
            for key in keys
            if self.about(key).kind not in (Kind.STATE, Kind.PRIVATE)
        )
        self.take_noise(by_nudge)
        self.take_noise({} if self.order_matters else by_order)

    def measure_noise_of_suspects(self) -> None:
        """Is quicker, and finds a part of the noise. It needs a step whose row order is free."""
        if suspects := self.suspects():
            self.take_noise(self._moves(suspects, reordered(self._seed)))

    def take_noise(self, noise: dict[str, float]) -> None:
        for key in noise.keys() & self.gaps.keys():
            self.gaps[key] = replace(self.gaps[key], noise=max(self.gaps[key].noise, noise[key]))

    def _follows_the_given_gradient(self) -> set[str]:
        baseline = self.baseline()
        forced = {
            key
            for key in baseline.keys(Kind.WEIGHT)
            if baseline.quantities[key].used_given_gradient
        }
        return forced.union(baseline.keys(Kind.OPTIMIZER) if forced else ())

    def _moves(self, keys: list[str], deal: Deal, state: Archive | None = None) -> dict[str, float]:
        """How far each quantity is from where it was, when the baseline takes the step again."""
        again = self.run(self.pair.baseline, deal, state=state, given=self.subject(), only=keys)
        first = self.baseline()
        moves = {key: distance(again.value(key), first.value(key)) for key in keys}
        again.remove()
        return {key: moved if math.isfinite(moved) else 0.0 for key, moved in moves.items()}

    def _floor(self, key: str, norm: float) -> float:
        about, fine = self.about(key), _ROUNDINGS * _ROUNDOFF["float32"]
        exact = about.kind in (Kind.RATE, Kind.OPTIMIZER) or about.used_given_gradient
        floor = norm * (fine if exact else max(fine, 2 * _ROUNDOFF[self.precision]))
        if about.kind is Kind.GRADIENT and self.baseline().value(key).ndim < 2:
            # A bias's gradient is added up row by row in the step's dtype. A matrix product is not.
            rows = sum(self.batch.sizes)
            floor = max(floor, norm * math.sqrt(rows) * _ROUNDOFF[self.precision])
        if about.kind not in SHARED:
            return floor
        variable = self.pair.variables[key]
        if variable.is_exact:
            return 0.0
        return floor + stored_rounding(variable, self.baseline().before(key))

    def _best_combination(self, key: str) -> str:
        if not self.pair.baseline.is_alone:  # Each replica has its like on the other side.
            return "elements"

        def apart(how: str) -> float:
            try:
                return distance(self.subject().combined(key, how), self.baseline().value(key))
            except ShapesDiffer:
                return math.nan

        distances = {how: apart(how) for how in COMBINATIONS}
        possible = {how: d for how, d in distances.items() if not math.isnan(d)}
        nearest = min(possible, key=possible.__getitem__)
        if possible[nearest] <= 0.01 * size(self.baseline().value(key)):
            return nearest
        usual = [how for how in ("sum", "mean") if how in possible]
        return min(usual or possible, key=possible.__getitem__)

    @contextlib.contextmanager
    def _nudged(self, seed: int, amount: float) -> Iterator[Archive]:
        """Yields the state with each weight moved at random, by up to a part `amount` of itself."""
        generator = np.random.default_rng(seed)

        def nudge(key: str, value: Array) -> Array:
            variable = self.pair.variables.get(key)
            if not variable or variable.kind != Kind.WEIGHT or value.dtype.kind != "f":
                return value
            parts = 2 * amount * (generator.random(value.shape, np.float32) - 0.5)
            return np.asarray(value + value * parts, value.dtype)

        state = changed(self.state, self.pair.baseline.path(), nudge)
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
                needed = [*keys, *self.subject().keys(Kind.GRADIENT, Kind.ROWS)]
                subject = self.run(self.pair.subject, deal, state=state, only=needed)
                baseline = self.run(self.pair.baseline, deal, state=state, given=subject, only=keys)
                keys = [key for key in keys if self._persists(key, subject, baseline)]
            subject.remove()
            baseline.remove()
        return keys

    def _persists(self, key: str, subject: Outcome, baseline: Outcome) -> bool:
        def differences(subject: Outcome, baseline: Outcome) -> list[Array | None]:
            copies, value = both(subject, baseline, key)
            return [difference(copy, value) for copy in copies]

        first, again = differences(self.subject(), self.baseline()), differences(subject, baseline)
        if any(found is None for found in first):
            return any(found is None for found in again)
        return any(
            before is not None
            and after is not None
            and size(before) > self.gaps[key].threshold
            and distance(after, before) < size(before) / 2
            for before, after in zip(first, again, strict=False)
        )

    def unrepeatable(self) -> list[str]:
        """What changes when the baseline takes the step again, beyond the order of threads."""
        limits = {key: gap.of_a_repeat for key, gap in self.gaps.items()}
        # Such a change has already shown as noise.
        noisy = [key for key, gap in self.gaps.items() if gap.noise > limits[key]]
        moves = self._moves(keys, DRAWN) if (keys := [*noisy, *self.suspects()]) else {}
        return [key for key, moved in moves.items() if moved > limits[key]]


def stored_rounding(variable: Variable, before: Array) -> float:
    """A change is known only as well as the values before and after it are stored."""
    if variable.is_exact:
        return 0.0
    return 4 * _ROUNDOFF.get(variable.dtype, _ROUNDOFF["float32"]) * size(before)
