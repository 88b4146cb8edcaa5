"""Holds a subject's results against what is expected of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from distcheck.adapters.subjects.subject import Description
from distcheck.conformance.config import deviations
from distcheck.conformance.config.expectations import Expectation
from distcheck.conformance.suite.cases import Case
from distcheck.conformance.suite.catalogue import Catalogue
from distcheck.reports.suite.model import BROKEN, KnownDeviation, Result


class KnownFailures:
    """Those of one subject: the user's expectations, its deviations, and its base class's."""

    def __init__(
        self,
        users: Sequence[Expectation],
        subject: str,
        about: Description,
        catalogue: Catalogue,
        shipped: Sequence[deviations.Deviation] | None = None,
    ) -> None:
        # Each entry has with it what a pass gives.
        ours = "notice" if deviations.is_newer_than_measured(about.environment) else "stale"
        ours = "" if about.is_on_gpus else ours  # They were measured on CPUs.
        shipped = deviations.shipped() if shipped is None else shipped
        entries = [(e, "stale" if e.strict else "") for e in users if e.is_for(subject)]
        entries += [(e, ours if e.strict else "") for e in shipped if subject in e.subjects]
        entries += [(e, "") for e in shipped if e.is_inherited_from(about.base)]
        self._entries: dict[Case, list[tuple[Expectation, str]]] = defaultdict(list)
        for entry in entries:
            if entry[0].holds_for(about.replicas, about.environment):
                for case in entry[0].all_covered(catalogue):
                    self._entries[case].append(entry)
        self._catalogue = catalogue
        self._deviations = [e for e in shipped if e.holds_for(about.replicas, about.environment)]

    def apply(self, case: Case, result: Result) -> Result:
        """Returns `result`, as `known` or `unexpected-pass` where an expectation says so."""
        note, notice = result.note, result.notice
        for expectation, on_pass in self._entries.get(case, []):
            if result.status == "pass" and on_pass == "notice":
                notice = f"This release no longer has a known deviation: {expectation.reason}"
            if result.status == "pass" and on_pass == "stale":
                reason = f"It passes, so this expectation is stale: {expectation.reason}"
                return result.model_copy(update={"status": "unexpected-pass", "reason": reason})
            if result.status not in BROKEN:
                continue
            if result.outcome in (expectation.outcomes or [result.outcome]):
                lead = "Differs on purpose: " if expectation.kind == "intended" else ""
                reason = lead + expectation.reason
                return result.model_copy(update={"status": "known", "reason": reason})
            note = (
                f"An expectation describes `{'` or `'.join(expectation.outcomes)}` here, "
                f"but the outcome is `{result.outcome}`."
            )
        same_as = self._same_deviation(case, result) if result.status in BROKEN else None
        if same_as:
            note = (
                f"{note} TensorFlow's own {same_as.subjects[0]} gives the same wrong answer, which "
                f"is a known deviation: {same_as.reason} To accept it, list it in a file for "
                "`--expect`. `--write-expect` writes one."
            ).lstrip()
        return result.model_copy(update={"note": note, "notice": notice, "same_as": same_as})

    def _same_deviation(self, case: Case, result: Result) -> KnownDeviation | None:
        """Finds a deviation, of any of TensorFlow's strategies, with this outcome in this case."""
        if result.missing_hooks:  # At most the type of the exception is the same.
            return None
        for entry in self._deviations:
            if result.outcome not in entry.outcomes:
                continue
            for pattern in entry.cases:
                if case in entry.all_covered(self._catalogue, [pattern]):
                    fields = entry.model_dump(include={"subjects", "modes", "outcomes", "reason"})
                    return KnownDeviation(cases=[pattern], **fields)
        return None
