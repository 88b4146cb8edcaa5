"""Compares one stage between two environments."""

from __future__ import annotations

from collections import Counter

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe.protocol import Fact, Inspect, Inspected, Kind
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv import chance
from distcheck.conformance.equiv.batches import Stream
from distcheck.conformance.equiv.experiment import Experiment
from distcheck.conformance.equiv.locating.places import Place, said
from distcheck.conformance.equiv.outcomes import distance
from distcheck.conformance.equiv.pair import with_its_keras
from distcheck.conformance.equiv.stage import StageComparison
from distcheck.conformance.equiv.upgrade.findings import UpgradeFindings
from distcheck.conformance.equiv.upgrade.set_up import BothSetUp


class UpgradeStage(StageComparison):
    findings_class = UpgradeFindings
    _set_up: BothSetUp
    draws_otherwise = False
    """Whether the replicas draw the same random numbers in just one of the environments."""

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._report.against = with_its_keras(self._report.against, self._pair.baseline)

    def check_the_loop(self, stages: int) -> None:
        """The Python around the step has run under the subject in neither environment."""

    def _check_data(self) -> None:
        findings = self._findings
        old, new = self._pair.streams["train"], self._set_up.new_streams["train"]
        if _counts_differ(old, new):
            self._control.require_the_same_data()
            evidence = f"A pass has {_pass(new)} now, and had {_pass(old)} before."
            title, effect = "The data differs", abs(sum(new.totals) / sum(old.totals) - 1)
            findings.add(
                "data", "training", Place(), title=title, evidence=[evidence], effect=effect
            )
        elif not _have_the_same_rows(old, new):
            findings.leave_unchecked("the input pipeline (it gives other rows, maybe by chance)")
        if starts := self._set_up.other_starts:
            first, *others = starts
            pieces = self._pair.subject.ask(Inspect(), Inspected)[0].components.values()
            spot = next(
                (piece.location for piece in pieces if first.key in piece.variables), Location()
            )
            finding = findings.add(
                "initial-values",
                "training",
                said(spot, "is initialised otherwise now"),
                variable=first.label,
                evidence=[first.evidence],
                also=[other.label for other in others],
            )
            finding.fix = "Give it an initialiser of your choice, with all its arguments."

    def _explain(self, experiment: Experiment, number: int) -> None:
        if experiment.action == "train":
            self._require_matching_state(experiment)
            outcomes = experiment.baseline(), experiment.subject()
            twins = {any(map(chance.has_twins, outcome.draws.values())) for outcome in outcomes}
            self.draws_otherwise |= len(twins) > 1
        if Fact.SCHEDULE in self._pair.facts:
            # After a step, Keras 2 tells the rate that it has used, and Keras 3 the next one.
            for key in experiment.baseline().keys(Kind.RATE):
                experiment.gaps.pop(key, None)
        self._name_lone_logs(experiment)
        super()._explain(experiment, number)

    def _require_matching_state(self, experiment: Experiment) -> None:
        """A variable of one side alone is never set back, so if it matters, no step repeats."""
        pair, gaps = self._pair, experiment.gaps
        keys = [key for key in gaps if experiment.about(key).kind in (Kind.GRADIENT, Kind.WEIGHT)]
        for side in () if pair.steps_taken else (pair.baseline, pair.subject):
            first = experiment.baseline() if side.is_baseline else experiment.subject()
            if not (
                lone := [v.label for k, (v, _) in pair.strays.items() if k in first.quantities]
            ):
                continue
            given = experiment.subject() if side.is_baseline else None
            again = experiment.run(side, given=given, only=keys)
            moved = any(
                distance(again.value(k), first.value(k)) > gaps[k].of_a_repeat for k in keys
            )
            again.remove()
            if moved:
                raise CannotRun(
                    f"its step depends on a variable that cannot be matched with any in the other "
                    f"environment: {' or '.join(lone[:3])}"
                )

    def _note_changed_strays(self, experiment: Experiment) -> None:
        """Those that matter have been refused. The others are listed in a note."""

    def _name_lone_logs(self, experiment: Experiment) -> None:
        old, new = (
            {outcome.quantities[key].logged_as for key in outcome.keys(Kind.LOG)}
            for outcome in (experiment.baseline(), experiment.subject())
        )
        for name in sorted(old ^ new):
            which = "the old environment" if name in old else "this environment"
            self._findings.leave_unchecked(f"the logged value {name} (only {which} has it)")


def _counts_differ(old: Stream, new: Stream) -> bool:
    """One that was not read to its end is compared as far as the other was read."""
    shorter, longer = sorted((old, new), key=lambda stream: sum(stream.totals))
    lost_rows = shorter.ended and sum(shorter.totals) < sum(longer.totals)
    return lost_rows or max(old.totals) != max(new.totals)


def _pass(stream: Stream) -> str:
    rows = f"{sum(stream.totals):,} rows in batches of up to {max(stream.totals, default=0)}"
    return rows if stream.ended else f"at least {rows}"


def _have_the_same_rows(old: Stream, new: Stream) -> bool:
    count = min(len(old.rows), len(new.rows))
    before, now = (Counter(digest for _, digest in s.rows[:count]) for s in (old, new))
    return before == now or before.keys() == now.keys()
