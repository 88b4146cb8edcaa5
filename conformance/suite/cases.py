"""Clauses, checks, and the cases that they expand to."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from distcheck.adapters.subjects.capabilities import (
    EAGER,
    FUNCTION,
    GRAPH,
    INNER_FUNCTION,
    MODES,
    XLA,
)
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.suite.sources import Source, in_full
from distcheck.reports.suite.model import Clause

USUAL = (EAGER, FUNCTION)
TRACED = (FUNCTION,)
WITH_INNER = (EAGER, FUNCTION, INNER_FUNCTION)
WITH_GRAPH = (EAGER, FUNCTION, GRAPH)
WITH_XLA = (EAGER, FUNCTION, XLA)
NOT_XLA = (EAGER, FUNCTION, INNER_FUNCTION, GRAPH)
EVERY_MODE = MODES
ONLY_EAGER = (EAGER,)

Parameters = Mapping[str, Any]
Decorator = Callable[[Callable[..., None]], Callable[..., None]]


@dataclass(frozen=True, eq=False)
class Check:
    """A clause, and the function that tests it."""

    clause: str
    text: str
    source: Source
    address: Address
    after: tuple[str, ...] = ()
    needs: frozenset[str] = frozenset()
    modes: tuple[str, ...] = USUAL
    parameters: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    also_generated: bool = False
    """Whether a generated program combines the same parameters."""

    @property
    def area(self) -> str:
        return self.clause.partition(".")[0]

    def as_clause(self) -> Clause:
        return Clause(text=self.text, source=str(self.source), basis=self.source.basis)

    @property
    def users_file(self) -> str:
        """The file that defines a user's check. Ours have none: they travel by module."""
        return self.address.origin if self.address.in_a_file else ""

    @cached_property
    def cases(self) -> list[Case]:
        """The default cases, which a run takes unless it is asked for others by their ids.

        They have every pair of parameter values in `eager`, and every single value in `function`.
        The other modes cost as much and differ only in how they build the same graph, so they
        take the first and the last combination. Where a generated program does the combining,
        they have every single value in `eager`, and the first combination in the other modes.
        """
        pairs, singles = _covering(self.parameters, 2), _covering(self.parameters, 1)
        ends = singles[:: max(len(singles) - 1, 1)]
        chosen: dict[str, list[Parameters]] = {EAGER: pairs, FUNCTION: singles}
        if self.also_generated:
            chosen, ends = {EAGER: singles}, singles[:1]
        return [
            Case(self, values, mode) for mode in self.modes for values in chosen.get(mode, ends)
        ]

    @cached_property
    def all_cases(self) -> list[Case]:
        """Every combination of parameter values in every mode, each mode's default cases first."""
        rows = itertools.product(*self.parameters.values())
        combinations = [dict(zip(self.parameters, row, strict=True)) for row in rows]
        found: list[Case] = []
        for mode in self.modes:
            # Cases are compared by identity, so a default case must be the same object here.
            by_id = {case.id: case for case in self.cases if case.mode == mode}
            for values in combinations:
                case = Case(self, values, mode)
                by_id.setdefault(case.id, case)
            found += by_id.values()
        return found


@dataclass(frozen=True, eq=False)
class Case:
    """A check with one value for each of its parameters, in one mode."""

    check: Check
    parameters: Parameters
    mode: str

    @cached_property
    def id(self) -> str:
        inside = ",".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"{self.check.clause}[{inside}]" if inside else self.check.clause

    @cached_property
    def terms(self) -> frozenset[str]:
        """Its clause, and `name=value` for each of its parameters."""
        return terms_in(self.id)

    @property
    def is_default(self) -> bool:
        return self in self.check.cases

    @property
    def forerunners(self) -> list[Case]:
        """If one of these hangs, so would this: its clause's first case, and first in its mode."""
        siblings = self.check.cases
        first_in_mode = next(other for other in siblings if other.mode == self.mode)
        return [other for other in dict.fromkeys([siblings[0], first_in_mode]) if other is not self]


def terms_in(text: str) -> frozenset[str]:
    """Splits an id, or a part of one, into its clause and its `name=value` pairs, in lower case."""
    return frozenset(re.findall(r"[^\[\],]+", text.lower().replace(" ", "")))


def check(
    clause: str,
    source: str | Source = "",
    *,
    after: Collection[str] = (),
    needs: Collection[str] = (),
    modes: Sequence[str] = USUAL,
    also_generated: bool = False,
    **parameters: Sequence[Any],
) -> Decorator:
    """Declares a clause. The first paragraph of the check's docstring is its sentence.

    `source` names what promises it, without the `tf.distribute.` in front. `after` lists the
    clauses that the check relies on: if one is broken, this one is blocked. Any other keyword is
    a parameter with its values, the most ordinary first.
    """

    def declare(function: Callable[..., None]) -> Callable[..., None]:
        text = " ".join(inspect.cleandoc(function.__doc__ or "").split("\n\n")[0].split())
        vars(function)["check"] = Check(
            clause,
            text,
            source if isinstance(source, Source) else Source(in_full(source)),
            Address.of(function),
            tuple(after),
            frozenset(needs),
            tuple(modes),
            parameters,
            also_generated,
        )
        return function

    return declare


def checks_in(things: Iterable[object]) -> list[Check]:
    """The checks of those that are functions with `@check`."""
    found = (vars(thing).get("check") for thing in things if inspect.isfunction(thing))
    return [check for check in found if isinstance(check, Check)]


def _covering(parameters: Mapping[str, Sequence[Any]], strength: int) -> list[Parameters]:
    """Returns few combinations in which any `strength` parameters meet with all their values."""
    rows = list(itertools.product(*parameters.values()))
    strength = min(strength, len(parameters))
    fresh = {row: set(itertools.combinations(enumerate(row), strength)) for row in rows}
    chosen: list[Parameters] = []
    while fresh[best := max(rows, key=lambda row: len(fresh[row]))]:
        chosen.append(dict(zip(parameters, best, strict=True)))
        covered = set(fresh[best])
        for uncovered in fresh.values():
            uncovered -= covered
    return chosen


def requiring(*capabilities: str) -> Callable[..., Decorator]:
    """Returns `check` for an area of which every clause needs these capabilities."""

    def declare(*args: Any, needs: Collection[str] = (), **options: Any) -> Any:
        return check(*args, needs={*needs, *capabilities}, **options)

    return declare
