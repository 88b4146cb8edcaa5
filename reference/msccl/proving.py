"""Proves a program for every interleaving, or says what is wrong with it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from distcheck.reference.msccl import loading, progress, results
from distcheck.reference.msccl.loading import Instruction
from distcheck.reference.msccl.program import Fault, Place, Program, Step
from distcheck.reference.msccl.replay import Replay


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
    ends = len(verdict.order) == sum(map(len, lanes))
    for in_place in [False] * program.out_of_place + [True] * program.in_place:
        replay = Replay(program, lanes, verdict.order, in_place=in_place)
        found = [*filter(None, [replay.race]), *(results.faults(replay) if ends else ())]
        verdict.add(found, "Only in place: " * (in_place and program.out_of_place))
    verdict.add(deadlocks)
    for rank in range(program.ranks):
        outputs = [replay.cell(rank, Place("o", i)).value for i in range(program.size(rank, "o"))]
        verdict.depth = max(verdict.depth, *(value.symbol.depth for value in outputs))
        verdict.first_chunk |= {value.step for value in outputs[0].history() if value.step}
    return verdict
