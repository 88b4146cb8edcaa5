"""Finds the stages that are training loops, at their first update."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

import tensorflow as tf

from distcheck.adapters.probe.drivers import replay, wrapped_in_run
from distcheck.adapters.probe.drivers.driver import Driver
from distcheck.adapters.probe.finders import identity, per_replica_use
from distcheck.adapters.probe.finders.statements import NO_STEP, StepStatements, TapeOpenings
from distcheck.adapters.probe.finders.uncompared import UncomparedCalls
from distcheck.adapters.probe.protocol import Fact, Kind, LoopStart
from distcheck.adapters.probe.stages import Stages
from distcheck.adapters.probe.taps.calls import CallEffects, CallTap, RecordedCall
from distcheck.adapters.probe.taps.iterators import BaselineInputTap, IteratorTap, label
from distcheck.adapters.probe.taps.patching import install
from distcheck.adapters.probe.taps.stubs import MirroredHandleTap
from distcheck.adapters.probe.taps.updates import UpdateTap
from distcheck.adapters.probe.taps.variables import TrackedVariable
from distcheck.adapters.user_code.frames import calling_line
from distcheck.adapters.user_code.location import Location

_REMEMBERED_CALLS = 16


class _Passed(NamedTuple):
    """A training call that has run once, and is from then on only pretended."""

    call: RecordedCall
    result: Any
    counters: list[tuple[Any, Any]]
    """Each whole-number variable that it advanced, and by how much. The script may wait for it."""


class LoopFinder:
    """The listener that stops a program at the wanted loop, and cuts earlier loops short."""

    def __init__(self, stages: Stages) -> None:
        self._stages, self._taps, self._start = stages, stages.taps, stages.load.loop_start
        self._data = IteratorTap(self._is_searching)
        self._calls = CallTap(stages.taps.program, self._data, self._is_searching, self._on_call)
        self._tapes, self._uncompared = TapeOpenings(), UncomparedCalls(stages.taps.program)
        self._recent: deque[RecordedCall] = deque(maxlen=_REMEMBERED_CALLS)
        self._visits: Counter[Location] = Counter()
        self._has_gradient = False
        """Whether one has been taken, and has not yet gone into an update."""
        self._rate_setters: set[Location] = set()
        """The lines that have set a learning rate. With a further one, a further stage begins."""
        install(self._data)
        install(self._calls, stages.strategy)
        install(UpdateTap(stages.taps.program, stages.taps.variables, self))
        if stages.load.baseline:
            install(BaselineInputTap(stages.taps.one_device, self._is_searching), stages.strategy)
        elif stages.load.whole_script_in_scope and stages.load.stage > 1:
            install(MirroredHandleTap(self._is_searching))

    def _is_searching(self) -> bool:
        return self._stages.is_searching

    def _is_inline(self) -> bool:
        """Whether the script is computing eagerly, and in no call."""
        return self._is_searching() and not self._calls.current and tf.executing_eagerly()

    def _key(self, step: Hashable) -> Hashable:
        if self._stages.load.stage == 1:  # Nothing is passed, and a set-up may make many calls.
            return None
        return step, identity.of_what_trains(self._taps), len(self._rate_setters)

    def _take_over(self, location: Location, make_driver: Callable[[], Driver]) -> NoReturn:
        self._stages.location = location or self._stages.location
        self._stages.take_over(make_driver)

    # A step that is one or more calls.

    def _on_call(self, call: RecordedCall, proceed: Callable[[], Any]) -> Any:
        stages, start = self._stages, self._visit(call.location)
        if stages.load.wrap_in_run and start == self._start:
            self._take_over(
                call.location, lambda: wrapped_in_run.of_call(stages, self._calls, call, start)
            )
        self.on_tape()
        own = identity.of_call(call)
        if passed := stages.passed.get(key := self._key(own)):
            self._tapes.forget_latest()
            return self._pretend(call, passed)
        self._taps.variables.untrained.clear()
        try:
            result = proceed()
        except Exception as error:
            if start == self._start or (call.effects.updates and stages.next_is_wanted):
                stages.fail(error, repeat=self._calls.one_round()(proceed))
            raise
        if call.effects.updates or not (call.effects.differentiates or call.effects.runs):
            self._tapes.forget_latest()
        label(result, call.number)
        self._recent.append(call)
        self._uncompared.note(call, own)
        if call.effects.updates or self._changes_state(call):
            if stages.next_is_wanted:
                if per_replica_use.is_possible(result):
                    self._taps.program.note_fact(Fact.USES_PER_REPLICA_VALUES)
                self._take_over(call.location, lambda: self._driver(call, start))
            stages.pass_stage(_Passed(call, result, self._counters()), key, self._key(own))
            self._uncompared.take_out(replay.step_of(self._recent))
            self._shorten_loops(call)
        return result

    def _visit(self, location: Location) -> LoopStart:
        line = location.whole_line()
        self._visits[line] += 1
        return LoopStart(location=line, visit=self._visits[line])

    def _changes_state(self, call: RecordedCall) -> bool:
        """Whether it follows a training step to keep, say, a moving average of the weights."""
        if not (self._stages.count and call.effects.writes) or self._uncompared.is_compared(call):
            return False
        self._taps.classify_variables()
        has_data = any(earlier.sources for earlier in replay.step_of(self._recent))
        return has_data and any(tracked.kind is Kind.STATE for tracked in call.effects.writes)

    def _driver(self, call: RecordedCall, start: LoopStart) -> Driver:
        if call.effects.runs:
            return replay.of_calls(self._stages, self._calls, replay.step_of(self._recent), start)
        return wrapped_in_run.of_call(self._stages, self._calls, call, start)

    def _counters(self) -> list[tuple[Any, Any]]:
        counters = []
        for tracked, before in self._taps.variables.untrained.items():
            if tracked.variable.dtype.is_integer and not before.shape and not tracked.on_read:
                moved = tracked.copies[0].numpy() - before
                counters += [(copy, moved) for copy in tracked.copies if moved]
        return counters

    def _same_batch(self) -> list[RecordedCall]:
        return [call for call in self._recent if call.batches_read == self._data.batches_read]

    def _shorten_loops(self, call: RecordedCall) -> None:
        self._data.shortens_loops, self._has_gradient = True, False
        for earlier in [other for other in self._recent if other.batches_read == call.batches_read]:
            for source in filter(None, earlier.sources):
                source.is_passed = True

    def _pretend(self, call: RecordedCall, passed: _Passed) -> Any:
        for copy, moved in passed.counters:
            copy.assign_add(moved)
        call.number, call.effects = passed.call.number, passed.call.effects
        self._recent.append(call)
        self._shorten_loops(call)
        return passed.result

    # What the program is about to do to its variables.

    def on_tape(self) -> None:
        if not self._is_inline():
            return
        self._tapes.note(self._data.batches_read)
        start, stages = self._start, self._stages
        if (
            start
            and start.last_line
            and stages.next_is_wanted
            and (statements := self._tapes.at(start))
        ):
            self._take_over_statements(statements, wrap_in_run=stages.load.wrap_in_run)

    def on_gradient(self) -> None:
        self._has_gradient |= self._is_searching()
        self._calls.note(CallEffects(differentiates=True))

    def on_write(self, tracked: TrackedVariable) -> None:
        if self._taps.program.in_run:
            self._calls.note(CallEffects(writes={tracked}))
        elif tracked.name.endswith("learning_rate") and self._is_inline():
            self._rate_setters.add(calling_line().whole_line())

    def on_update(self) -> bool:
        """Says whether the update is to be made. One without a gradient or data is set-up."""
        stages, call = self._stages, self._calls.current
        if self._calls.is_playing:
            self._calls.note(CallEffects(updates=True))
        elif call and (self._has_gradient or call.sources or self._data.has_read):
            if not call.effects.updates:
                self._taps.variables.keep_untrained()
            self._calls.note(CallEffects(updates=True))
            # On the subject's side, a loop without `strategy.run` could not make it.
            return self._taps.program.in_run or stages.next_is_wanted
        elif self._is_inline():
            statements = self._tapes.statements()
            if self._has_gradient or (
                statements and self._key(statements.location) in stages.passed
            ):
                self._update_inline(statements)
                return False
        return True

    def _update_inline(self, statements: StepStatements | None) -> None:
        stages, calls = self._stages, self._same_batch()
        key = self._key(statements.location if statements else calling_line().whole_line())
        if key not in stages.passed and stages.next_is_wanted:
            if not statements:
                stages.refuse(NO_STEP)
            self._taps.variables.untrained.clear()
            self._take_over_statements(
                statements, wrap_in_run=not any(c.effects.runs for c in calls)
            )
        if key not in stages.passed:
            stages.pass_stage(None, key)
        self._uncompared.take_out(calls)
        self._data.shortens_loops, self._has_gradient = True, False
        for source in statements.sources if statements else []:
            source.is_passed = True

    def _take_over_statements(self, statements: StepStatements, *, wrap_in_run: bool) -> NoReturn:
        stages = self._stages
        if wrap_in_run:
            self._take_over(
                statements.location,
                lambda: wrapped_in_run.of_statements(stages, self._calls, statements),
            )
        self._take_over(statements.location, lambda: replay.of_statements(stages, statements))
