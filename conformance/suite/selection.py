"""Chooses cases by their area, their mode, and an expression as in pytest's `-k`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable

from distcheck.adapters.errors import CannotRun, suggest
from distcheck.conformance.suite.cases import Case, terms_in
from distcheck.conformance.suite.catalogue import Catalogue

ALL = "all"
KERAS = "keras"
"""The area that is slow, and so runs only when it is asked for."""

_TOKEN = re.compile(r"[()]|(?:\[[^\]]*\]|[^\s()])+")
_OPERATORS = ("(", ")", "and", "or", "not")


def offered(catalogue: Catalogue, expression: str = "", areas: Collection[str] = ()) -> list[Case]:
    """The cases that `expression` chooses from: the default ones, and any other that it names.

    If no areas are given, the Keras area is left out unless `expression` mentions it.
    """
    wanted = {name.strip().lower() for text in areas for name in text.split(",")}
    for name in wanted - {*catalogue.areas, ALL}:
        hint = suggest(name, catalogue.areas) or f" There are {', '.join(catalogue.areas)}."
        raise CannotRun(f"unknown area {name}.{hint}")
    cases = _default_or_named(catalogue, expression)
    if ALL in wanted or (not wanted and KERAS in expression.lower()):
        return cases
    if wanted:
        return [case for case in cases if case.check.area in wanted]
    # A user's own check always runs, whatever its id.
    return [case for case in cases if case.check.area != KERAS or case.check.users_file]


def _default_or_named(catalogue: Catalogue, expression: str) -> list[Case]:
    """An expression names a case if it spells out the clause and the value of every parameter."""
    spelt_out = {term for token in _TOKEN.findall(expression) for term in terms_in(token)}
    default = set(catalogue.cases)
    return [case for case in catalogue.all_cases if case in default or case.terms <= spelt_out]


def select(
    catalogue: Catalogue,
    expression: str = "",
    modes: Collection[str] = (),
    areas: Collection[str] = (),
) -> list[Case]:
    """Returns the cases that `-k`, `--mode` and `--area` choose. There is at least one."""

    def choose(cases: list[Case]) -> list[Case]:
        cases = [case for case in cases if not modes or case.mode in modes]
        return matching(expression, cases)

    if chosen := choose(offered(catalogue, expression, areas)):
        return chosen
    where = hint = ""
    if modes:
        where += f" in mode {' or '.join(modes)}"
    if areas:
        where += f" in area {' or '.join(areas)}"
    if elsewhere := choose(offered(catalogue, expression, [ALL])):
        hint = f" Add --area {elsewhere[0].check.area}, which has such cases."
    elif not any(expression in (case.id, case.check.clause) for case in catalogue.all_cases):
        hint = catalogue.suggestion_for(expression)
    raise CannotRun(f"no case matches -k {expression!r}{where}.{hint}")


def replace_words(expression: str, replacement: Callable[[str], str]) -> str:
    """Returns `expression` with each word replaced, and with its operators in lower case."""
    tokens = _TOKEN.findall(expression)
    return " ".join(t.lower() if t.lower() in _OPERATORS else replacement(t) for t in tokens)


def matcher(word: str) -> Callable[[Case], bool]:
    """A word matches any part of a case's id or mode, or its id with the parameters reordered."""
    part, terms = word.lower().replace(" ", ""), terms_in(word)
    return lambda case: part in f"{case.id} {case.mode}".lower() or terms == case.terms


def matching(expression: str, pool: Iterable[Case]) -> list[Case]:
    """As in pytest, an expression is words that are joined by and, or, not and brackets."""
    if not expression.strip():
        return list(pool)
    matchers: dict[str, Callable[[Case], bool]] = {}

    def numbered(word: str) -> str:
        """The user's words never enter the code: each stands there as a numbered name."""
        name = f"_{len(matchers)}"
        matchers[name] = matcher(word)
        return name

    try:
        test = compile(replace_words(expression, numbered), "-k", "eval")
        return [
            case
            for case in pool
            if eval(
                test,
                {"__builtins__": {}},
                {name: matches(case) for name, matches in matchers.items()},
            )
        ]
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise CannotRun(
            f"cannot read -k {expression!r}: join words with `and`, `or`, `not` and brackets"
        ) from None
