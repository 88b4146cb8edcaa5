"""What a chunk holds in a proof: whose contributions, and in which order they were reduced."""

from __future__ import annotations

from typing import NamedTuple

_MOST_NAMED = 6


class Symbol(NamedTuple):
    """A set of ranks is an integer, in which bit r stands for rank r."""

    present: int
    doubled: int = 0
    doubled_in: int = 0
    """The first round in which a contribution met itself."""
    depth: int = 0
    tree: int = 0
    """A hash of the order of its reductions. Which of two operands comes first makes no odds."""


def contribution(rank: int) -> Symbol:
    return Symbol(1 << rank, tree=rank)


def combine(a: Symbol, b: Symbol, number: int = 0) -> Symbol:
    """Their reduction, in the round `number`."""
    doubled = a.doubled | b.doubled | a.present & b.present
    doubled_in = min(a.doubled_in or number, b.doubled_in or number) if doubled else 0
    tree = hash((a.tree, b.tree) if a.tree < b.tree else (b.tree, a.tree))
    return Symbol(a.present | b.present, doubled, doubled_in, max(a.depth, b.depth) + 1, tree)


def members(ranks: int) -> list[int]:
    return [rank for rank in range(ranks.bit_length()) if ranks >> rank & 1]


def discrepancy(symbol: Symbol, due: int) -> str:
    """Says how it departs from holding each of `due` once. Empty if it does not."""
    when = f", first in round {symbol.doubled_in}" if symbol.doubled_in else ""
    faults = [
        (due & ~symbol.present, "missing"),
        (symbol.doubled, f"doubled{when}"),
        (symbol.present & ~due, "there by mistake"),
    ]
    return "; ".join(f"{_contributions(members(ranks))} {what}" for ranks, what in faults if ranks)


def _contributions(ranks: list[int]) -> str:
    if len(ranks) == 1:
        return f"the contribution of rank {ranks[0]} is"
    return f"the contributions of ranks {some(list(map(str, ranks)))} are"


def some(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
