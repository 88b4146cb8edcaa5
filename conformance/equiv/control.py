"""Makes sure that a difference is not down to the program's set-up, before it is reported.

Each side runs the set-up in a process of its own. If that depends on the clock or on the system's
randomness, the sides may hold other constants, which no copying of variables makes alike. The
*control* is a second baseline in a new process: it must agree with the first.
"""

from __future__ import annotations

from typing import NoReturn

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe.protocol import Kind
from distcheck.conformance.equiv import callbacks
from distcheck.conformance.equiv.experiment import Experiment
from distcheck.conformance.equiv.findings import name_of
from distcheck.conformance.equiv.outcomes import distance
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.set_up import SetUp


class Control:
    def __init__(self, set_up: SetUp, pair: Pair) -> None:
        self._set_up, self._pair = set_up, pair
        self._has_agreed = False

    def require_the_same_data(self) -> None:
        first = self._pair.baseline_streams["train"]
        with self._set_up.second_baseline(stepping=False) as (_, second):
            if first.ended and second.ended and sum(first.totals) != sum(second.totals):
                self._refuse("the number of rows")

    def require_the_same_step(self, experiment: Experiment, keys: list[str]) -> None:
        """`keys` are the quantities in which the sides differ."""
        if self._has_agreed or self._has_a_history():
            return
        with self._set_up.second_baseline(stepping=True) as (side, _):
            if self._pair.steps_taken:
                side.own = self._pair.baseline.own
            elif self._pair.stage.callbacks:
                callbacks.let_set_up(self._pair, side, experiment.batch.index)
            again = experiment.run(side, given=experiment.subject(), only=keys)
        first = experiment.baseline()
        for key in keys:
            gap = experiment.gaps[key]
            if distance(again.value(key), first.value(key)) > max(gap.threshold, gap.of_a_repeat):
                self._refuse(name_of(experiment, key))
        again.remove()
        self._has_agreed = True

    def _has_a_history(self) -> bool:
        """Whether earlier steps have left something in the baseline that a new one cannot be given.

        Those steps have agreed, which sides that were set up differently would not have done.
        """
        pair = self._pair
        has_private = any(variable.kind is Kind.PRIVATE for variable in pair.variables.values())
        return pair.steps_taken > 0 and (has_private or bool(pair.stage.callbacks))

    def _refuse(self, what: str) -> NoReturn:
        raise CannotRun(
            f"its set-up is not the same each time it runs: {what} differs between two runs "
            f"{self._pair.baseline.setting}. It may depend on the clock or on the system's "
            f"randomness. Give it a fixed seed, or none (at {self._pair.stage.location})"
        )
