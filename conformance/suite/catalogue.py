"""The catalogue: every check in order, and what each case waits for."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from dataclasses import dataclass

from distcheck.adapters.errors import CannotRun, suggest
from distcheck.conformance.checks import MODULES
from distcheck.conformance.suite.cases import Case, Check, checks_in, terms_in

INDEPENDENCE = "state.independent"
"""The clause that answers for a case that fails after others but passes alone."""


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The checks that a run can choose from."""

    checks: Mapping[str, Check]
    """By clause id. Each stands after those that it relies on."""
    is_partial: bool = False
    """Whether its clauses have further cases, which other options would bring."""

    @functools.cached_property
    def cases(self) -> list[Case]:
        """The default cases of all checks."""
        return [case for check in self.checks.values() for case in check.cases]

    @functools.cached_property
    def all_cases(self) -> list[Case]:
        """The default cases, and every other combination of each check's parameters."""
        return [case for check in self.checks.values() for case in check.all_cases]

    @functools.cached_property
    def areas(self) -> dict[str, list[Check]]:
        areas: dict[str, list[Check]] = {}
        for check in self.checks.values():
            areas.setdefault(check.area, []).append(check)
        return areas

    @functools.cached_property
    def needs(self) -> dict[str, frozenset[str]]:
        """For each clause, the capabilities that it or any of its prerequisites needs."""
        needs: dict[str, frozenset[str]] = {}
        for check in self.checks.values():
            needs[check.clause] = check.needs.union(*(needs[clause] for clause in check.after))
        return needs

    def prerequisites(self, case: Case) -> list[Case]:
        """The cases of the clauses that `case` relies on: in its mode, or else in their first."""
        found = []
        for check in (self.checks[clause] for clause in case.check.after):
            mode = case.mode if case.mode in check.modes else check.modes[0]
            found += [other for other in check.cases if other.mode == mode]
        return found

    def foundations(self, case: Case) -> list[Case]:
        """One case of each clause that `case` relies on, however remotely, the most basic first."""
        found: dict[str, Case] = {}

        def visit(above: Case) -> None:
            for other in self.prerequisites(above):
                if other.check.clause not in found:
                    visit(other)
                    found[other.check.clause] = other

        visit(case)
        return list(found.values())

    def find(self, case_id: str) -> list[Case]:
        """Returns the case with this id, default or not, in each mode of its check."""
        terms = terms_in(case_id)
        if alike := [case for case in self.all_cases if case.terms == terms]:
            # A parameter may have values that differ only in their letter case.
            return [case for case in alike if case.id == case_id] or alike
        if check := self.checks.get(case_id):
            raise CannotRun(f"{case_id} has several cases. Name one, such as {check.cases[0].id}")
        raise CannotRun(f"unknown case {case_id}.{self.suggestion_for(case_id)}")

    def suggestion_for(self, mistaken: str) -> str:
        """Returns a sentence that names the case or clause nearest to an unknown id, or nothing."""
        clause = mistaken.partition("[")[0].strip().lower()
        if check := self.checks.get(clause):
            return suggest(mistaken, [case.id for case in check.all_cases])
        return suggest(clause, self.checks)


@functools.cache
def built_in() -> Catalogue:
    """distcheck's own checks. `own_checks.add` makes a catalogue that has a user's too."""
    found: dict[str, Check] = {}
    for name in MODULES:
        module = importlib.import_module(f"distcheck.conformance.checks.{name}")
        for check in checks_in(vars(module).values()):
            if check.address.origin == module.__name__:
                assert check.clause not in found, f"{check.clause} is declared twice"
                assert set(check.after) <= set(found), f"{check.clause} precedes a prerequisite"
                found[check.clause] = check
    return Catalogue(found)
