"""Proves a program for every interleaving, or says what is wrong with it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from distcheck.reference.msccl import loading, progress, results
from distcheck.reference.msccl.loading import Instruction
from distcheck.reference.msccl.program import Fault, Place, Program, Step
from distcheck.reference.msccl.replay import Replay
from distcheck.reference.msccl.values import history


@dataclass
class Verdict:
    lanes: loading.Lanes
    faults: dict[str, Fault] = field(default_factory=dict)
    """The first of each cause."""
    order: list[Instruction] = field(default_factory=list)
    """One interleaving, as far as it gets."""
    depth: int = 0
    """The most reductions that a contribution passes through."""
    first_chunk: set[Step] = field(default_factory=set)
    """The steps that bring about the first chunk of each rank's output."""

    def add(self, faults: list[Fault], lead: str = "") -> None:
        for fault in faults:
            self.faults.setdefault(fault.cause, replace(fault, text=lead + fault.text))


def prove(program: Program) -> Verdict:
    lanes, faults = loading.load(program)
    verdict = Verdict(lanes)
    if program.refusal:
        verdict.add([Fault("format", program.refusal)])
    verdict.add(faults)
    if verdict.faults.keys() & {"bounds", "channel"}:  # What it then does has no meaning.
        return verdict
    verdict.order, deadlocks = progress.order(program, lanes)
    for in_place in program.placements:
        _replay(program, verdict, in_place=in_place)
    verdict.add(deadlocks)
    return verdict


def _replay(program: Program, verdict: Verdict, *, in_place: bool) -> None:
    replay = Replay(program, verdict.order, in_place=in_place)
    faults = [replay.race] if replay.race else []
    if len(verdict.order) == sum(map(len, verdict.lanes)):
        faults += results.faults(replay)
    verdict.add(faults, "Only in place: " if in_place and program.out_of_place else "")
    for rank in range(program.ranks):
        for offset in replay.pieces.within(rank, Place("o", 0), program.size(rank, "o")):
            output = replay.cell(rank, Place("o", offset)).value
            verdict.depth = max(verdict.depth, output.symbol.depth)
    firsts = (replay.cell(rank, Place("o", 0)).value for rank in range(program.ranks))
    verdict.first_chunk = {value.step for value in history(*firsts) if value.step}
