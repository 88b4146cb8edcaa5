"""Proves a program for every interleaving, or says what is wrong with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from distcheck.reference.msccl import loading, progress, results
from distcheck.reference.msccl.loading import Instruction
from distcheck.reference.msccl.program import Cause, Fault, Place, Program, Step
from distcheck.reference.msccl.replay import Replay


@dataclass
class Verdict:
    lanes: loading.Lanes
    faults: dict[Cause, Fault] = field(default_factory=dict)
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


def past_rccls_limits(program: Program) -> Iterator[str]:
    """They are constants of a build, so they say nothing of whether a program is right."""
    blocks = program.blocks
    steps = [step for block in blocks for step in block.steps]
    for what, found, limit in [
        ("thread blocks on a rank", max(len(gpu.blocks) for gpu in program.gpus), 64),
        ("steps in a thread block", max((len(block.steps) for block in blocks), default=0), 64),
        ("chunks in a step", max((step.count for step in steps), default=0), 71),
    ]:
        if found > limit:
            yield f"It has {found} {what}, and RCCL is built for {limit}."
