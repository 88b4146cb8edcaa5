"""The two libraries that run MSCCL files, and what each is built for.

They share one parser. A file that is past a constant of a build is not wrong for that, since
another build can run it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from distcheck.reference.msccl.loading import Lanes
from distcheck.reference.msccl.program import Program

SCOPE = (
    "The verdict is about Azure's MSCCL executor, and about RCCL from ROCm 5.5 until 7.13 removed "
    "MSCCL."
)
_NOT_IN_RCCL = {"rcs", "rrc", "rrcs", "rrs"}


def remarks(program: Program, lanes: Lanes) -> Iterator[str]:
    """Says which executor cannot run the program, and why."""
    types = {step.type for block in program.blocks for step in block.steps}
    if refused := sorted(types & _NOT_IN_RCCL):
        yield (
            f"RCCL refuses to run its {', '.join(refused)} steps since ROCm 6.1. "
            "Azure's executor has these types of step."
        )
    for what, amounts, in_rccl, in_azures in _demands(program, lanes):
        found = max(amounts, default=0)
        limits = {"RCCL": in_rccl, "Azure's executor": in_azures}
        if past := [f"{name} is built for {most}" for name, most in limits.items() if found > most]:
            yield f"It needs {found} {what}, but {' and '.join(past)}."


def _demands(program: Program, lanes: Lanes) -> list[tuple[str, list[int], float, float]]:
    """Each is what is counted, the counts, and the limits of RCCL and of Azure's executor."""
    blocks = program.blocks
    steps = [step for block in blocks for step in block.steps]
    channels = [program.channels, *(block.channel + 1 for block in blocks)]
    lengths = [len(block.steps) for block in blocks] + [step.number + 1 for step in steps]
    senders = Counter((block.rank, block.channel) for block in blocks if block.send >= 0)
    receivers = Counter((block.rank, block.channel) for block in blocks if block.recv >= 0)
    # A rank keeps <algo>, each <gpu>, and its own thread blocks and steps.
    elements = [
        1 + program.ranks + sum(1 + len(block.steps) for block in gpu.blocks)
        for gpu in program.gpus
    ]
    awaited = [step.waits_for[0] + 1 for step in steps if step.waits_for]
    fused = [len(instruction.steps) for lane in lanes for instruction in lane]
    return [
        ("channels", channels, 128, 32),
        ("thread blocks on a rank", [len(gpu.blocks) for gpu in program.gpus], 64, 1024),
        ("thread blocks that a dependency can name", awaited, math.inf, 128),
        ("peers of a rank on one channel", [*senders.values(), *receivers.values()], 32, 32),
        ("steps in a thread block", lengths, 64, 64),
        ("chunks in a step", [step.count for step in steps if step.type != "nop"], 71, 71),
        ("reductions in a row", fused, math.inf, 16),
        ("XML elements on a rank", elements, 4095, 4095),
    ]
