"""What each collective demands of a schedule: who starts with which chunks, and who needs what."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from distcheck.reference.collectives.derive import Pair


class Goal(NamedTuple):
    start: Callable[[int], Iterable[int]]
    """The chunks that a rank starts with, each holding its own contribution."""
    end: Callable[[int], dict[int, int]]
    """The chunks that it must end with, and whose contributions: bit r stands for rank r."""


@dataclass(frozen=True)
class Proof:
    """That a schedule meets its goal."""

    depth: int
    """The most reductions that any contribution passes through. It sets the error bound."""
    same_order: bool
    """Whether all ranks add up a chunk in the same order, so that floats agree bit for bit."""


def goal_of(collective: str, ranks: int, chunks: int, root: int, pairs: Sequence[Pair]) -> Goal:
    """Raises ValueError if the collective cannot have that many chunks."""
    fixed = {
        "reduce_scatter": ranks,
        "all_gather": ranks,
        "all_to_all": ranks * ranks,
        "permute": len(pairs),
    }
    if chunks != fixed.get(collective, max(chunks, 1)):
        needed = fixed.get(collective, "1 or more")
        raise ValueError(f"{collective} on {ranks} ranks takes {needed} chunks, not {chunks}")
    whole, everyone = range(chunks), (1 << ranks) - 1
    goals = {
        "all_reduce": Goal(lambda r: whole, lambda r: dict.fromkeys(whole, everyone)),
        "reduce": Goal(lambda r: whole, lambda r: {c: everyone for c in whole if r == root}),
        "reduce_scatter": Goal(lambda r: whole, lambda r: {r: everyone}),
        "broadcast": Goal(lambda r: whole, lambda r: dict.fromkeys(whole, 1 << root)),
        "all_gather": Goal(lambda r: [r], lambda r: {c: 1 << c for c in whole}),
        # Chunk s * n + t goes from rank s to rank t.
        "all_to_all": Goal(
            lambda r: range(r * ranks, (r + 1) * ranks),
            lambda r: {source * ranks + r: 1 << source for source in range(ranks)},
        ),
        # Chunk c makes the journey of pair c.
        "permute": Goal(
            lambda r: [c for c, (source, _) in enumerate(pairs) if source == r],
            lambda r: {c: 1 << source for c, (source, target) in enumerate(pairs) if target == r},
        ),
    }
    return goals[collective]
