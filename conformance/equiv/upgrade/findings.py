"""Turns the differences between two environments into findings, one for each changed piece."""

from __future__ import annotations

from collections import defaultdict

from distcheck.adapters.probe.protocol import LOGGED, Failed, Kind
from distcheck.conformance.equiv import keras_faults, summaries
from distcheck.conformance.equiv.causes import CAUSES
from distcheck.conformance.equiv.experiment import COMPARED, Experiment
from distcheck.conformance.equiv.findings import Findings, affected_by, name_of, observation
from distcheck.conformance.equiv.locating import sources
from distcheck.conformance.equiv.locating.places import Place
from distcheck.conformance.equiv.upgrade.changes import Change, Pieces
from distcheck.reports.equiv.model import Affects, Finding

FAILS = "It runs in the old environment, and fails in this one"
_UNKNOWN = Change("unexplained", Place())
_OF_THE_OPTIMIZER = (Kind.RATE, Kind.WEIGHT, Kind.OPTIMIZER)


class UpgradeFindings(Findings):
    def add(
        self,
        cause: str,
        affects: Affects,
        place: Place,
        fault: keras_faults.KerasFault | None = None,
        **details: object,
    ) -> Finding:
        """The usual remedies are for what a strategy changes."""
        finding = super().add(cause, affects, place, None, **details)
        finding.fix = ""
        return finding

    def add_failure(self, reply: Failed, affects: Affects, **details: object) -> None:
        place = Place(reply.clues.raised_at or reply.clues.last_line, "this raises now")
        self.add("fails", affects, place, None, title=FAILS, **details)

    def explain(self, experiment: Experiment, confirmed: list[str], step: int) -> None:
        if not confirmed:
            return
        pieces = Pieces(experiment)
        by_change: dict[Change, list[str]] = defaultdict(list)
        for key in sorted(confirmed, key=lambda key: COMPARED.index(experiment.about(key).kind)):
            by_change[_behind(experiment, key, pieces)].append(key)
        for change, keys in by_change.items():
            self._record_change(experiment, change, keys, step)
        self.note_explained(experiment, confirmed)

    def _record_change(
        self, experiment: Experiment, change: Change, keys: list[str], step: int
    ) -> None:
        where = sources.shown(change.place.spot, "")[0] if change.place else None
        affects, names = affected_by(experiment, keys[0]), [name_of(experiment, k) for k in keys]
        same = (f for f in self.found if (f.cause, f.where) == (change.cause, where))
        finding = next((f for f in same if f.affects in (affects, "training")), None)
        if not finding:
            finding = self.add(
                change.cause,
                affects,
                change.place,
                title=CAUSES[change.cause],
                step=step,
                variable=names[0],
                evidence=[observation(experiment, keys[0])],
                changed=change.known,
                layers=summaries.by_layer(experiment) if affects == "training" else {},
            )
            finding.fix = change.remedy
            kind = experiment.about(keys[0]).kind
            self.add_effect(
                finding, experiment, [k for k in keys if experiment.about(k).kind is kind]
            )
        series = (summaries.SERIES.get(experiment.about(key).kind) for key in keys)
        finding.series = list(dict.fromkeys([*finding.series, *filter(None, series)]))
        finding.also = [n for n in dict.fromkeys(finding.also + names) if n != finding.variable]


def _behind(experiment: Experiment, key: str, pieces: Pieces) -> Change:
    """The change that a quantity's difference comes from."""
    about, suspects = experiment.about(key), [experiment.about(k) for k in experiment.suspects()]
    gradients_differ = any(suspect.kind is Kind.GRADIENT for suspect in suspects)
    weights = [experiment.about(k) for k in experiment.baseline().keys(Kind.WEIGHT)]
    updated = [weight for weight in weights if weight.location]
    # With the same gradient, only the optimizer can make another update.
    alike = not gradients_differ or all(weight.used_given_gradient for weight in updated)
    if about.kind in _OF_THE_OPTIMIZER and updated and (alike or about.kind is Kind.RATE):
        own = [w for w in updated if w.variable in about.variable] or updated
        spot = experiment.subject().quantities[own[0].variable].location
        return pieces.of_a_setting("schedule") or pieces.at(spot)
    if first := pieces.of_the_outputs():
        return first
    metric = experiment.subject().quantities.get(key, about).location
    if about.kind in LOGGED and metric and "loss" not in about.logged_as:
        return pieces.at(metric)
    return pieces.of_a_setting("layer") or pieces.of_a_setting("loss") or _UNKNOWN
