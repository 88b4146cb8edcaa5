"""Follows each term of the loss through a recorded step, to the op that gives it a wrong factor.

A loss is a sum of terms. Each has a factor: the sum of the replicas' values over the baseline's
value. It must end as 1. On the way it may be another, as between a mean over rows and the division
by the replica count. So a term's culprit is the last op that has taken its factor away from 1.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from distcheck.adapters.probe.protocol import CompoundOp
from distcheck.conformance.equiv.locate.flow import Flow, FlowNode, FlowTensor

_ADDING = ("Add", "AddV2", "AddN", "Sub", "Pack", "ConcatV2", "ReadVariableOp", CompoundOp.GRADIENT)
_TOLERANCE = 0.004


@dataclass(frozen=True)
class Term:
    """One term of the loss, as far as it has come in a tensor."""

    factor: float
    depends_on_data: bool
    """If not, it comes from the weights alone, as a penalty does."""
    culprit: FlowNode | None = None
    """The last op that has taken the factor away from 1."""
    mender: FlowNode | None = None
    """The last op that has brought the factor back to 1."""

    @property
    def is_right(self) -> bool:
        return _is_one(self.factor)

    def scaled(self, by: float, node: FlowNode) -> Term:
        new = replace(self, factor=round(self.factor * by, 4))
        if new.is_right:
            return new if self.is_right else replace(new, mender=node)
        # If one call of the user's scales twice, as Keras's losses do, only its result counts.
        was_right_in_passing = self.mender and self.culprit and self.mender.op.call == node.op.call
        return replace(new, culprit=node) if self.is_right and not was_right_in_passing else new


def _is_one(factor: float) -> bool:
    return math.isclose(factor, 1, rel_tol=_TOLERANCE)


def wrong_terms(flow: Flow, ends: list[FlowTensor], tolerance: float) -> list[Term]:
    """Returns the terms of the loss whose factor is not 1 at `ends`, the earliest culprit first.

    All replicas must have had the same rows in the flow, so that no other fault shows.
    """
    terms: dict[FlowTensor, set[Term]] = {}
    factors: dict[FlowTensor, float] = {}

    def terms_of(tensor: FlowTensor) -> set[Term]:
        if tensor not in terms and tensor.depends_on_data:  # It is part of the batch.
            return {Term(1, depends_on_data=True)}
        return terms.get(tensor, set())

    for node in flow.nodes:
        given = [tensor for tensor in node.inputs if tensor.depends_on_data]
        if node.op.kind in _ADDING or not given:
            given = [tensor for tensor in node.inputs if terms_of(tensor)]
        for tensor in node.outputs:
            relation = tensor.relation
            known = relation.factor if relation and 0 < relation.factor < math.inf else None
            factors[tensor] = known or (factors.get(given[0], 1) if given else 1)
            if (
                relation
                and relation.by_rows
                and (relation.error > tolerance or _is_one(known or 1))
            ):
                # A tensor with a value for each row begins a term afresh.
                terms[tensor], factors[tensor] = {Term(1, depends_on_data=True)}, 1
            elif tensor.variable and not given:  # A weight that is read may begin a penalty.
                terms[tensor] = {Term(factors[tensor], depends_on_data=False)}
            elif not (tensor.depends_on_data or tensor.depends_on_variables):
                continue  # A constant is part of no term.
            elif node.op.kind in _ADDING:  # The terms pass through unchanged.
                terms[tensor] = {_added(t, node, tensor) for part in given for t in terms_of(part)}
            else:  # Any other op scales all the terms that it is given.
                terms[tensor] = {
                    term.scaled(factors[tensor] / factors.get(part, 1), node)
                    for part in given
                    for term in terms_of(part)
                }
    wrong = {term for end in ends for term in terms_of(end) if not term.is_right and term.culprit}
    return sorted(wrong, key=lambda term: term.culprit.index if term.culprit else 0)


def _added(term: Term, node: FlowNode, total: FlowTensor) -> Term:
    """Every replica has all of a penalty. That becomes a fault where it joins the loss."""
    joins = total.depends_on_data and not (term.is_right or term.depends_on_data or term.culprit)
    return replace(term, culprit=node) if joins and node.op.kind != CompoundOp.GRADIENT else term
