"""Finds the op that uses one replica's rows where the baseline uses the whole batch.

All that goes into it corresponds between the sides, what comes out does not, and nothing on the
way from there to the difference puts that right.
"""

from __future__ import annotations

import math

from distcheck.adapters.probe.protocol import CompoundOp
from distcheck.conformance.equiv.locating.flow import Node, Tensor, upstream

DIVISIONS = ("RealDiv", "DivNoNan", "Div")
_JUMP = 30
"""An op is the cause if its result is this many times further off than any of its inputs."""
_BOUNDING = {"ClipByValue", "Minimum", "Maximum", "L2Loss", "Sqrt", "Rsqrt", "Sign", "Tanh"}


def first_breaks(ends: list[Tensor], rounding: float) -> list[Node]:
    """An error below `rounding` is none. The earliest comes first."""

    def error(tensor: Tensor) -> float:
        return tensor.relation.error if tensor.relation and tensor.of_data else 0.0

    def is_off(tensor: Tensor) -> bool:
        if tensor.maker and tensor.maker.op.kind == CompoundOp.GRADIENT:
            return True  # An empty replica can leave it right but for a factor.
        return tensor.of_data and (not tensor.relation or tensor.relation.error > rounding)

    def explained(node: Node) -> bool:
        """An input that has no twin stands for the nearest ones before it that have."""
        hidden = upstream(node.inputs, lambda tensor: not tensor.relation)
        worst = max(map(error, [t for n in (node, *hidden) for t in n.inputs]), default=0)
        out = max(map(error, node.outputs))
        return out <= rounding or (worst > rounding and not _JUMP * worst < out < math.inf)

    suspects = upstream(ends, is_off)
    return [n for n in suspects if n.op.kind != CompoundOp.GRADIENT and not explained(n)]


def is_certain(node: Node) -> bool:
    """It is not if other lines lead to it whose results have nothing to be compared with."""
    hidden = upstream(node.inputs, lambda tensor: tensor.of_data and not tensor.relation)
    return all(other.op.location.line in (0, node.op.location.line) for other in hidden)


def divisions_by_a_part(ends: list[Tensor]) -> list[Node]:
    """Their result can be right by chance, as when all rows of a new model have one loss."""

    def is_a_part(tensor: Tensor) -> bool:
        relation = tensor.relation
        adds_up = relation and math.isclose(relation.factor, 1, rel_tol=1e-3)
        return bool(adds_up and tensor.of_data and not tensor.by_rows)

    way = upstream(ends, lambda tensor: tensor.of_data)
    return [node for node in way if node.op.kind in DIVISIONS and is_a_part(node.inputs[1])]


def local_mean_behind(node: Node) -> Node | None:
    """The mean over rows whose result an op has taken for that of the whole batch."""
    taken = node.inputs[1:] if node.op.kind in DIVISIONS else node.inputs
    reduced = upstream(taken, lambda tensor: tensor.of_data and not tensor.by_rows)
    if any(earlier.op.kind == CompoundOp.ALL_REDUCE for earlier in reduced):
        return None
    return next((n for n in reduced if n.op.kind == "Mean" and n.inputs[0].by_rows), None)


def first_bound(ends: list[Tensor]) -> Node | None:
    """The first op between the tape and the optimizer that is part of clipping."""

    def is_after_the_tape(tensor: Tensor) -> bool:
        return bool(tensor.of_data and tensor.maker and tensor.maker.op.kind != CompoundOp.GRADIENT)

    between = upstream(ends, is_after_the_tape)
    taped: set[Tensor] = set()
    for node in between:
        if any(
            t in taped or (t.maker and t.maker.op.kind == CompoundOp.GRADIENT) for t in node.inputs
        ):
            if node.op.kind in _BOUNDING:
                return node
            taped.update(node.outputs)
    return None
