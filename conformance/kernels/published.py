"""Proves an MSCCL file, and words the verdict."""

from __future__ import annotations

import gc

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.user_code.address import existing_file
from distcheck.conformance.kernels import graphs
from distcheck.reference.msccl import executors, proving, reading
from distcheck.reference.msccl.program import Program
from distcheck.reports.kernels.model import ScheduleFault, ScheduleFile


def check(path: str, allowed: str | None = None) -> ScheduleFile:
    """`allowed` is a cause that does not make the file wrong."""
    gc.disable()  # Nothing is garbage until the proof is over.
    try:
        program = _read(path)
        verdict = proving.prove(program)
    finally:
        gc.enable()
    faults = [
        ScheduleFault(
            cause,
            fault.text,
            [(str(s), part) for s, part in fault.steps],
            fault.example,
            cause == allowed,
        )
        for cause, fault in verdict.faults.items()
    ]
    remarks = []
    if verdict.depth and verdict.faults.keys() <= {"order"}:
        remarks.append(f"Its reduction depth is {verdict.depth}.")
    remarks += [*program.remarks, *executors.remarks(program, verdict.lanes), executors.SCOPE]
    graph = graphs.draw(verdict)
    return ScheduleFile(
        path, program.collective, program.ranks, _summary(program), faults, remarks, graph
    )


def _read(path: str) -> Program:
    with open(existing_file(path), "rb") as file:
        try:
            return reading.read(file)
        except ValueError as error:
            raise CannotRun(f"{path}: {error}") from None


def _summary(program: Program) -> str:
    places = sorted("in place" if in_place else "out of place" for in_place in program.placements)
    ranks = "1 rank" if program.ranks == 1 else f"{program.ranks} ranks"
    steps = sum(len(block.steps) for block in program.blocks)
    return (
        f"{program.collective} on {ranks}, {' and '.join(places)}, "
        f"with {len(program.blocks):,} thread blocks and {steps:,} steps"
    )
