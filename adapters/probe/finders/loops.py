"""Finds the stages that are training loops, at their first update."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

import tensorflow as tf

from distcheck.adapters.probe.drivers import ported, replay
from distcheck.adapters.probe.drivers.driver import Driver
from distcheck.adapters.probe.finders import handling, identity
from distcheck.adapters.probe.finders.leftovers import Leftovers
from distcheck.adapters.probe.finders.statements import NO_STEP, Statements, Tapes
from distcheck.adapters.probe.protocol import Fact, Kind, LoopStart
from distcheck.adapters.probe.stages import Stages
from distcheck.adapters.probe.taps import stand_ins
from distcheck.adapters.probe.taps.calls import Behaviour, Call, Calls
from distcheck.adapters.probe.taps.data import Data, distribute_on_the_baseline, label
from distcheck.adapters.probe.taps.updates import Updates
from distcheck.adapters.probe.taps.variables import Tracked
from distcheck.adapters.user_code.frames import calling_line
from distcheck.adapters.user_code.location import Location

_REMEMBERED_CALLS = 16


class _Passed(NamedTuple):
    """A training call that has run once, and is from then on only pretended."""

    call: Call
    result: Any
    counters: list[tuple[Any, Any]]
    """Each whole-number variable that it advanced, and by how much. The script may wait for it."""


class LoopFinder:
    def __init__(self, stages: Stages) -> None:
        self._stages, self._taps, self._site = stages, stages.taps, stages.load.loop_start
        self._data = Data(self._is_looking)
        self._calls = Calls(
            stages.strategy, stages.taps.watch, self._data, self._is_looking, self._on_call
        )
        self._tapes, self._leftovers = Tapes(), Leftovers(stages.taps.watch)
        self._recent: deque[Call] = deque(maxlen=_REMEMBERED_CALLS)
        self._visits: Counter[tuple[str, int]] = Counter()
        self._has_gradient = False
        """Whether one has been taken, and has not yet gone into an update."""
        self._rate_setters: set[str] = set()
        """The lines that have set a learning rate. With a further one, a further stage begins."""
        Updates(stages.taps.watch, stages.taps.variables, self)
        if stages.load.baseline:
            helper = stages.taps.one_device
            distribute_on_the_baseline(stages.strategy, helper, self._is_looking)
        elif stages.load.whole_script_in_scope and stages.load.stage > 1:
            stand_ins.for_mirrored_handles(self._is_looking)

    def _is_looking(self) -> bool:
        return self._stages.is_looking

    def _is_inline(self) -> bool:
        """Whether the script is computing eagerly, and in no call."""
        return self._is_looking() and not self._calls.current and tf.executing_eagerly()

    def _key(self, step: Hashable) -> Hashable:
        if self._stages.load.stage == 1:  # Nothing is passed, and a set-up may make many calls.
            return None
        return step, identity.of_what_trains(self._taps), len(self._rate_setters)

    def _take_over(self, place: Location, make_driver: Callable[[], Driver]) -> NoReturn:
        self._stages.line = place or self._stages.line
        self._stages.take_over(make_driver)

    # A step that is one or more calls.

    def _on_call(self, call: Call, proceed: Callable[[], Any]) -> Any:
        stages, site = self._stages, self._visit(call.place)
        if stages.load.wrap_in_run and site == self._site:
            self._take_over(call.place, lambda: ported.of_call(stages, self._calls, call, site))
        self.on_tape()
        own = identity.of_call(call)
        if passed := stages.passed.get(key := self._key(own)):
            self._tapes.forget_latest()
            return self._pretend(call, passed)
        self._taps.variables.untrained.clear()
        try:
            result = proceed()
        except Exception as error:
            if site == self._site or (call.behaviour.updates and stages.next_is_wanted):
                stages.fail(error, again=self._calls.one_round()(proceed))
            raise
        if call.behaviour.updates or not (call.behaviour.differentiates or call.behaviour.runs):
            self._tapes.forget_latest()
        label(result, call.number)
        self._recent.append(call)
        self._leftovers.note(call, own)
        if call.behaviour.updates or self._changes_state(call):
            if stages.next_is_wanted:
                if handling.may_touch_parts(result):
                    self._taps.watch.mark(Fact.USES_PER_REPLICA_VALUES)
                self._take_over(call.place, lambda: self._driver(call, site))
            stages.pass_by(_Passed(call, result, self._counters()), key, self._key(own))
            self._leftovers.take_out(replay.step_of(self._recent))
            self._hurry(call)
        return result

    def _visit(self, place: Location) -> LoopStart:
        self._visits[place.file, place.line] += 1
        return LoopStart(
            location=Location(place.file, place.line), visit=self._visits[place.file, place.line]
        )

    def _changes_state(self, call: Call) -> bool:
        """Whether it follows a training step to keep, say, a moving average of the weights."""
        if not (self._stages.count and call.behaviour.writes) or self._leftovers.is_compared(call):
            return False
        self._taps.classify_variables()
        has_data = any(earlier.sources for earlier in replay.step_of(self._recent))
        return has_data and any(found.kind is Kind.STATE for found in call.behaviour.writes)

    def _driver(self, call: Call, site: LoopStart) -> Driver:
        if call.behaviour.runs:
            return replay.of_calls(self._stages, self._calls, replay.step_of(self._recent), site)
        return ported.of_call(self._stages, self._calls, call, site)

    def _counters(self) -> list[tuple[Any, Any]]:
        counters = []
        for found, before in self._taps.variables.untrained.items():
            if found.variable.dtype.is_integer and not before.shape and not found.on_read:
                moved = found.copies[0].numpy() - before
                counters += [(copy, moved) for copy in found.copies if moved]
        return counters

    def _same_batch(self) -> list[Call]:
        return [call for call in self._recent if call.draws == self._data.draws]

    def _hurry(self, call: Call) -> None:
        self._data.is_hurrying, self._has_gradient = True, False
        for earlier in [other for other in self._recent if other.draws == call.draws]:
            for source in filter(None, earlier.sources):
                source.is_passed = True

    def _pretend(self, call: Call, passed: _Passed) -> Any:
        for copy, moved in passed.counters:
            copy.assign_add(moved)
        call.number, call.behaviour = passed.call.number, passed.call.behaviour
        self._recent.append(call)
        self._hurry(call)
        return passed.result

    # What the program is about to do to its variables.

    def on_tape(self) -> None:
        if not self._is_inline():
            return
        self._tapes.note(self._data.draws)
        site, stages = self._site, self._stages
        if site and site.last_line and stages.next_is_wanted and (found := self._tapes.at(site)):
            self._take_over_statements(found, port=stages.load.wrap_in_run)

    def on_gradient(self) -> None:
        self._has_gradient |= self._is_looking()
        self._calls.note(Behaviour(differentiates=True))

    def on_write(self, found: Tracked) -> None:
        if self._taps.watch.running:
            self._calls.note(Behaviour(writes={found}))
        elif found.name.endswith("learning_rate") and self._is_inline():
            self._rate_setters.add(str(calling_line()))

    def on_update(self) -> bool:
        """Says whether the update is to be made. One without a gradient or data is set-up."""
        stages, call = self._stages, self._calls.current
        if self._calls.is_playing:
            self._calls.note(Behaviour(updates=True))
        elif call and (self._has_gradient or call.sources or self._data.has_read):
            if not call.behaviour.updates:
                self._taps.variables.keep_untrained()
            self._calls.note(Behaviour(updates=True))
            # On the subject's side, a loop without `strategy.run` could not make it.
            return self._taps.watch.running or stages.next_is_wanted
        elif self._is_inline():
            found = self._tapes.statements()
            if self._has_gradient or (found and self._key(found.place) in stages.passed):
                self._update_inline(found)
                return False
        return True

    def _update_inline(self, found: Statements | None) -> None:
        stages, calls = self._stages, self._same_batch()
        key = self._key(found.place if found else str(calling_line()))
        if key not in stages.passed and stages.next_is_wanted:
            if not found:
                stages.refuse(NO_STEP)
            self._taps.variables.untrained.clear()
            self._take_over_statements(found, port=not any(c.behaviour.runs for c in calls))
        if key not in stages.passed:
            stages.pass_by(None, key)
        self._leftovers.take_out(calls)
        self._data.is_hurrying, self._has_gradient = True, False
        for source in found.sources if found else []:
            source.is_passed = True

    def _take_over_statements(self, found: Statements, *, port: bool) -> NoReturn:
        stages = self._stages
        if port:
            self._take_over(found.place, lambda: ported.of_statements(stages, self._calls, found))
        self._take_over(found.place, lambda: replay.of_statements(stages, found))
