"""What the subject is compared with. Ordinarily that is the program without any strategy."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from distcheck.conformance.equiv.measure import growth
from distcheck.conformance.equiv.measure.experiment import Experiment
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.setup import set_up
from distcheck.conformance.equiv.setup.incidents import Incidents
from distcheck.conformance.equiv.setup.launcher import Launcher, Launchers
from distcheck.conformance.equiv.setup.loader import Loader
from distcheck.conformance.equiv.setup.sides import SetUpFailure, Sides
from distcheck.conformance.runner.pool import Pool
from distcheck.reports.equiv.model import Omission


class Baseline(Protocol):
    """A kind of baseline: where it runs, how it is set up, and what cannot be compared with it."""

    def launch(
        self, pool: Pool, request: Request, incidents: Incidents
    ) -> contextlib.AbstractContextManager[Launchers]: ...

    def set_up(self, loader: Loader) -> Sides | SetUpFailure: ...

    def review(self, experiment: Experiment) -> list[Omission]:
        """Takes out of a step's gaps what cannot be compared, before the rest is judged."""

    def close(self) -> None:
        """Ends what it has kept from one attempt to the next."""


class NoStrategy:
    """The ordinary baseline: the same program, in the same environment, on one device."""

    @contextlib.contextmanager
    def launch(self, pool: Pool, request: Request, incidents: Incidents) -> Iterator[Launchers]:
        with contextlib.closing(Launcher(pool, request, incidents)) as launcher:
            yield Launchers(launcher, launcher)

    def set_up(self, loader: Loader) -> Sides | SetUpFailure:
        return set_up(loader)

    def review(self, experiment: Experiment) -> list[Omission]:
        if experiment.action == "train":
            _note_changes_on_one_side(experiment)
        if experiment.sides.batch_grows:
            return growth.leave_out_scheduled_updates(experiment)
        return []

    def close(self) -> None:
        pass


def _note_changes_on_one_side(experiment: Experiment) -> None:
    """A variable that only one side has is harmless as long as no step changes it."""
    for key, (variable, _, first_values) in experiment.sides.unmatched_variables.items():
        values = experiment.subject().stored(key) + experiment.baseline().stored(key)
        if any(np.any(value != (first_values[0] if first_values else 0)) for value in values):
            experiment.training.uncomparable[key] = variable.label
