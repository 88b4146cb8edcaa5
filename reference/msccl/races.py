"""Looks for a race: a conflict that no chain of messages and dependencies puts in order.

If nothing races, then every interleaving computes what any one does.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from distcheck.reference.msccl.loading import Instruction
from distcheck.reference.msccl.program import Fault, Place, Step

_BITS = 8192
"""How many instructions are followed at once. It bounds the memory that each instruction takes."""


class Access(NamedTuple):
    instruction: Instruction
    step: Step
    verb: str


class Conflict(NamedTuple):
    """Two thread blocks use one place, and at least one of them writes it."""

    earlier: Access
    later: Access
    place: Place


def first_race(order: list[Instruction], conflicts: list[Conflict]) -> Fault | None:
    """The conflicts are those of the interleaving `order`, as they came up."""
    position = {instruction: number for number, instruction in enumerate(order)}
    followers: dict[Instruction, set[Instruction]] = defaultdict(set)
    for earlier, later, _ in conflicts:
        followers[earlier.instruction].add(later.instruction)
    leaders = sorted(followers, key=position.__getitem__)
    for start in range(0, len(leaders), _BITS):
        bits = {leader: 1 << n for n, leader in enumerate(leaders[start : start + _BITS])}
        last = max(position[follower] for leader in bits for follower in followers[leader])
        heard = _heard_of(order[position[leaders[start]] : last + 1], bits)
        for leader, bit in bits.items():
            followers[leader] = {each for each in followers[leader] if not heard[each] & bit}
    for earlier, later, place in conflicts:
        if later.instruction in followers[earlier.instruction]:
            return Fault(
                "race",
                f"Two steps race for {place} of rank {later.step.block.rank}: no dependency makes "
                "one wait for the other.",
                ((earlier.step, f"{earlier.verb} it"), (later.step, f"{later.verb} it")),
            )
    return None


def _heard_of(order: list[Instruction], bits: dict[Instruction, int]) -> dict[Instruction, int]:
    """For each instruction, the bits of those that come before it in every interleaving."""
    heard: dict[Instruction, int] = {}
    by_lane: dict[int, int] = {}
    for instruction in order:
        known = by_lane.get(instruction.lane, 0)
        for other in instruction.causes:
            if news := heard.get(other):
                known |= news
        if instruction in bits:
            known |= bits[instruction]
        heard[instruction] = by_lane[instruction.lane] = known
    return heard
