"""Finds the assignment or the update through which a variable gets its wrong value."""

from __future__ import annotations

from collections.abc import Callable

from distcheck.adapters.probe.protocol import CompoundOp
from distcheck.conformance.equiv.locate.recording import ends_of, flow_of
from distcheck.conformance.equiv.results import Culprit, Diagnosis
from distcheck.conformance.equiv.setup.shardings import EQUAL


def first_write(remark: str) -> Callable[[Diagnosis], Culprit]:
    """Returns a cause's `locate`. `{replicas}` in the remark stands for their number."""

    def locate(diagnosis: Diagnosis) -> Culprit:
        difference = diagnosis.difference
        assert difference
        for node, _ in ends_of(difference, flow_of(difference.experiment, EQUAL)):
            if node.op.kind != CompoundOp.RESULT:
                return Culprit(node.op.location, remark.format(replicas=diagnosis.sides.replicas))
        return Culprit()

    return locate
