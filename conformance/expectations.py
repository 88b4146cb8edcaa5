"""Expectations: failures that are known, each with its reason."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import AfterValidator, Field, field_validator

from distcheck.adapters.capabilities import MODES
from distcheck.adapters.subjects import suggest
from distcheck.conformance import suite
from distcheck.conformance.cases import Case
from distcheck.conformance.user_files import Strings, Table, one_of, read_toml, validate
from distcheck.reports.model import BROKEN, Result, Run

NEWEST_TENSORFLOW = (2, 22)
"""The newest release on which the shipped expectations were measured."""

Range = Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]


class Expectation(Table):
    """An empty list or range puts no limit."""

    cases: Strings = Field(min_length=1)
    """Each is a clause, or a clause with some or all of its parameters."""
    reason: str = Field(min_length=1)
    kind: Annotated[Literal["bug", "intended"], one_of(["bug", "intended"])] = "bug"
    subjects: Strings = Field(default_factory=list)
    modes: Annotated[Strings, one_of(MODES)] = Field(default_factory=list)
    outcomes: Strings = Field(default_factory=list)
    replicas: Range = ""
    tensorflow: Range = ""
    keras: Range = ""
    strict: bool = True
    """Whether a case that passes makes the expectation stale."""

    @field_validator("cases")
    @classmethod
    def _name_real_cases(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            check = suite.checks().get(_parse(pattern)[0])
            if not check or not any(_covers(pattern, case) for case in check.cases):
                hint = suggest(pattern.partition("[")[0], suite.checks())
                hint = suggest(pattern, [case.id for case in check.cases]) if check else hint
                raise ValueError(f"there is no case {pattern}.{hint}")
        return patterns

    def covers(self, case: Case) -> bool:
        return case.mode in (self.modes or MODES) and any(_covers(p, case) for p in self.cases)

    def holds_for(self, replicas: int, environment: Mapping[str, str]) -> bool:
        ranges = [
            (self.replicas, str(replicas)),
            (self.tensorflow, environment.get("tensorflow")),
            (self.keras, environment.get("keras")),
        ]
        return all(
            not wanted or (found and Version(found).base_version in SpecifierSet(wanted))
            for wanted, found in ranges
        )


class _File(Table):
    format: Literal[1] = 1
    known: list[Expectation] = Field(default_factory=list)


@functools.cache
def _parse(pattern: str) -> tuple[str, frozenset[str]]:
    clause, _, inside = pattern.lower().replace(" ", "").removesuffix("]").partition("[")
    return clause, frozenset(filter(None, inside.split(",")))


def _covers(pattern: str, case: Case) -> bool:
    (clause, wanted), (its_clause, its) = _parse(pattern), _parse(case.id)
    return clause == its_clause and wanted <= its


def read(path: Path) -> list[Expectation]:
    return validate(_File, read_toml(path), path).known


@functools.cache
def shipped() -> list[Expectation]:
    """TensorFlow's own deviations."""
    with resources.as_file(resources.files(__package__) / "deviations.toml") as path:
        return read(path)


class Expectations:
    """Those that apply to one subject: the user's, ours for it, and ours for its base class."""

    def __init__(
        self,
        users: Sequence[Expectation],
        subject: str,
        base: str,
        replicas: int,
        environment: Mapping[str, str],
    ) -> None:
        release = Version(environment.get("tensorflow", "0")).release[:2]
        entries = [(e, e.strict) for e in users if subject in (e.subjects or [subject])]
        entries += [
            (e, e.strict and release <= NEWEST_TENSORFLOW)
            for e in shipped()
            if subject in e.subjects
        ]
        # An inherited one must name its outcome, or it could hide another fault.
        entries += [(e, False) for e in shipped() if base in e.subjects and e.outcomes]
        self._entries = [entry for entry in entries if entry[0].holds_for(replicas, environment)]

    def apply(self, case: Case, result: Result) -> Result:
        """Returns `result`, as `known` or `unexpected-pass` where an expectation says so."""
        note = result.note
        for expectation, strict in self._entries:
            if not expectation.covers(case):
                continue
            if result.status == "pass" and strict:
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
        return result.model_copy(update={"note": note})


def generate(run: Run, kept: Iterable[Expectation] = ()) -> str:
    """Returns an expectation file that describes the failures of `run`, after those in `kept`."""
    grouped: dict[tuple[str, str, str], dict[str, list[str]]] = {}
    for result in run.results:
        if result.status in BROKEN:
            found = grouped.setdefault((result.subject, result.clause, result.mode), {})
            found.setdefault(result.check, []).append(result.outcome)
    fresh = [
        Expectation(
            cases=list(found),
            reason=f"Not yet explained. It breaks: {run.clauses[clause].text}",
            subjects=[subject],
            modes=[mode],
            outcomes=sorted({outcome for outcomes in found.values() for outcome in outcomes}),
        )
        for (subject, clause, mode), found in grouped.items()
    ]
    lines = ["format = 1"]
    for expectation in [*kept, *fresh]:
        fields = expectation.model_dump(exclude_defaults=True)
        lines += ["", "[[known]]"]
        # JSON's strings, lists and booleans are TOML's too.
        lines += [
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items()
        ]
    return "\n".join(lines) + "\n"
