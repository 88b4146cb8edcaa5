"""Finds the op that uses one replica's rows where the baseline uses the whole batch.

Such an op is a *break*: all that goes into it corresponds between the sides, what comes out does
not, and nothing on the way from there to the difference puts that right.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from distcheck.adapters.probe.protocol import CompoundOp
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.locate.flow import DIVISIONS, FlowNode, FlowTensor, upstream
from distcheck.conformance.equiv.locate.recording import ends_of, flow_of
from distcheck.conformance.equiv.results import Culprit, Diagnosis, StepDifference
from distcheck.conformance.equiv.setup.shardings import EQUAL, Sharding

_JUMP = 30
"""An op is a break if its result is this many times further off than any of its inputs."""


def first_break(does: str, sharding: Sharding = EQUAL) -> Callable[[Diagnosis], Culprit]:
    """Returns a cause's `locate`, which blames the first break with the words `does`."""

    def locate(diagnosis: Diagnosis) -> Culprit:
        assert diagnosis.difference
        location = location_of_first(breaks_of(diagnosis.difference, sharding))
        return Culprit.that(location, does) if location else Culprit()

    return locate


def breaks_of(difference: StepDifference, sharding: Sharding) -> list[FlowNode]:
    """Returns the breaks that lead to the difference, the earliest first."""
    tolerance = difference.experiment.precision.tensor_tolerance

    def error(tensor: FlowTensor) -> float:
        return tensor.relation.error if tensor.relation and tensor.depends_on_data else 0.0

    def may_be_wrong(tensor: FlowTensor) -> bool:
        if tensor.producer and tensor.producer.op.kind == CompoundOp.GRADIENT:
            return True  # An empty replica can leave a gradient right but for a factor.
        if not tensor.depends_on_data:
            return False
        return not tensor.relation or tensor.relation.error > tolerance

    def only_passes_errors_on(node: FlowNode) -> bool:
        # An input that has no counterpart stands for the nearest tensors before it that have one.
        unmatched = upstream(node.inputs, lambda tensor: not tensor.relation)
        inputs = [tensor for each in (node, *unmatched) for tensor in each.inputs]
        before, after = max(map(error, inputs), default=0), max(map(error, node.outputs))
        jumps = _JUMP * before < after < math.inf
        return after <= tolerance or (before > tolerance and not jumps)

    return [
        node
        for node in upstream(results_of(difference, sharding), may_be_wrong)
        if node.op.kind != CompoundOp.GRADIENT and not only_passes_errors_on(node)
    ]


def results_of(difference: StepDifference, sharding: Sharding) -> list[FlowTensor]:
    """Returns the tensors in which the difference leaves the step."""
    return [tensor for _, tensor in ends_of(difference, flow_of(difference.experiment, sharding))]


def location_of_first(breaks: list[FlowNode]) -> Location:
    """If the first break works with a local mean, the line of that mean is the one to change."""
    if not breaks or not _is_certain(breaks[0]):
        return Location()
    return (local_mean_of(breaks[0]) or breaks[0]).op.location


def _is_certain(node: FlowNode) -> bool:
    """Whether the break's line is certain: no other line's unmatched results lead to it."""
    unmatched = upstream(node.inputs, lambda tensor: tensor.depends_on_data and not tensor.relation)
    return all(other.op.location.line in (0, node.op.location.line) for other in unmatched)


def local_mean_of(node: FlowNode) -> FlowNode | None:
    """Returns the mean over a replica's rows that a break is, or takes for that of the batch."""
    if node.op.kind == "Mean":
        return node
    taken = node.inputs[1:] if node.op.kind in DIVISIONS else node.inputs
    reduced = upstream(taken, lambda tensor: tensor.is_reduced)
    if any(earlier.op.kind == CompoundOp.ALL_REDUCE for earlier in reduced):
        return None
    means = (earlier for earlier in reduced if earlier.op.kind == "Mean")
    return next((mean for mean in means if mean.inputs[0].by_rows), None)
