"""Tells whether a loop's own Python may touch values that are one for each replica.

They are tensors without a strategy, so `float(loss)` or `batch.shape` fails on the replicas alone.
"""

from __future__ import annotations

import ast
from collections import Counter
from typing import Any

from distcheck.adapters.probe.stack import is_users_frame, program_frames
from distcheck.adapters.probe.taps.iterators import has_per_replica_values
from distcheck.adapters.user_code import scripts


def is_possible(result: Any) -> bool:
    """Is called under the script's call of its step, which has returned `result`."""
    if has_per_replica_values(result):
        return True
    for frame in filter(is_users_frame, program_frames()):
        uses = _uses_in_loop(frame.f_code.co_filename, frame.f_lineno)
        if any(
            uses[name] > 1 and has_per_replica_values(value)
            for name, value in frame.f_locals.items()
        ):
            return True
    return False


def _uses_in_loop(file: str, line: int) -> Counter[str]:
    """How often each name is read in the innermost loop around a line."""
    nodes = scripts.nodes(file)
    loops = [node for node in nodes if isinstance(node, ast.For | ast.While)]
    around = [loop for loop in loops if loop.lineno <= line <= (loop.end_lineno or 0)]
    names = [node for loop in around[-1:] for node in ast.walk(loop) if isinstance(node, ast.Name)]
    return Counter(name.id for name in names if isinstance(name.ctx, ast.Load))
