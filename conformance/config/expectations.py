"""Expectations: failures that are known, each with its reason, and the files that list them."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version
from pydantic import BeforeValidator, Field

from distcheck.adapters.errors import CannotRun, suggest
from distcheck.adapters.subjects.capabilities import MODES
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.config.toml_files import Strings, Table, one_of, read_toml, validate
from distcheck.conformance.suite.cases import Case, Check
from distcheck.conformance.suite.catalogue import Catalogue

FORMAT = 1


def _range(text: Any) -> str:
    """A bare number is refused: 2.18 may mean that release alone, or all from it on."""
    with contextlib.suppress(InvalidSpecifier):
        if isinstance(text, str):
            return str(SpecifierSet(text))
    raise ValueError(f'{text!r} is not a range such as ">=2.16,<2.20", "==2.18.*" or "==3"')


Range = Annotated[str, BeforeValidator(_range)]


class Expectation(Table):
    """An empty list or range puts no limit."""

    cases: Strings = Field(min_length=1)
    """Patterns: a clause or an area, such as `keras.*`, maybe with some or all parameters."""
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

    def covered(self, catalogue: Catalogue, patterns: Sequence[str] = ()) -> list[Case]:
        """The cases that it names, or that some of its patterns do, in its modes."""
        named = (case for text in patterns or self.cases for case in _named(text, catalogue))
        return [case for case in dict.fromkeys(named) if not self.modes or case.mode in self.modes]

    def is_for(self, subject: str) -> bool:
        return not self.subjects or _spelling(subject) in map(_spelling, self.subjects)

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


def read(path: Path, catalogue: Catalogue) -> list[Expectation]:
    table = read_toml(path)
    if isinstance(found := table.get("format"), int) and found > FORMAT:
        raise CannotRun(
            f"{path} has format {found}, and this distcheck reads up to {FORMAT}: upgrade distcheck"
        )
    entries = validate(_File, table, path).known
    require_real_cases(entries, catalogue, f"{path}: known")
    return entries


def require_real_cases(entries: Sequence[Expectation], catalogue: Catalogue, where: str) -> None:
    for number, entry in enumerate(entries, 1):
        for pattern in (text for text in entry.cases if not _named(text, catalogue)):
            if catalogue.is_partial and _checks(pattern, catalogue):
                continue
            if check := catalogue.checks.get(_parse(pattern)[0]):
                hint = suggest(pattern, [case.id for case in check.cases])
            else:
                hint = suggest(pattern.partition("[")[0], catalogue.checks)
            raise CannotRun(f"{where}: entry {number}: cases: there is no case {pattern}.{hint}")


@functools.lru_cache(maxsize=1 << 14)
def _named(pattern: str, catalogue: Catalogue) -> list[Case]:
    wanted, checks = _parse(pattern)[1], _checks(pattern, catalogue)
    return [case for check in checks for case in check.cases if wanted <= _parse(case.id)[1]]


def _checks(pattern: str, catalogue: Catalogue) -> list[Check]:
    if (clause := _parse(pattern)[0]).endswith(".*"):
        return catalogue.areas.get(clause.removesuffix(".*"), [])
    return [catalogue.checks[clause]] if clause in catalogue.checks else []


@functools.lru_cache(maxsize=1 << 14)
def _parse(pattern: str) -> tuple[str, frozenset[str]]:
    clause, _, inside = pattern.lower().replace(" ", "").removesuffix("]").partition("[")
    return clause, frozenset(filter(None, inside.split(",")))


def _spelling(subject: str) -> str:
    """`./mine.py:make` is `mine.py:make`, and only a path has a letter case."""
    return os.path.relpath(subject) if Address.parse(subject).in_a_file else subject.lower()
