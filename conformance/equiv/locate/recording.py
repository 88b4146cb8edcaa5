"""Takes a step again eagerly on both sides, and builds the dataflow graph of its ops."""

from __future__ import annotations

import weakref

from distcheck.adapters.probe.protocol import LOGGED, CompoundOp, Kind, Stepped
from distcheck.conformance.equiv.locate.flow import Flow, FlowNode, FlowTensor, ProcessRecord
from distcheck.conformance.equiv.measure.experiment import Experiment
from distcheck.conformance.equiv.measure.outcome import Outcome
from distcheck.conformance.equiv.no_verdict import NoVerdict
from distcheck.conformance.equiv.results import StepDifference
from distcheck.conformance.equiv.setup.shardings import Sharding
from distcheck.conformance.equiv.setup.side import Side, SideFailed

_flows: weakref.WeakKeyDictionary[Experiment, dict[str, Flow]] = weakref.WeakKeyDictionary()
"""All differences of a step are looked for in the same recordings."""


def flow_of(experiment: Experiment, sharding: Sharding) -> Flow:
    """The flow has no ops if the step can run only as a graph."""
    sharding, known = experiment.simplest_form(sharding), _flows.setdefault(experiment, {})
    if sharding.name not in known:
        known[sharding.name] = _record_both(experiment, sharding)
    return known[sharding.name]


def ends_of(difference: StepDifference, flow: Flow) -> list[tuple[FlowNode, FlowTensor]]:
    """Returns the ops and tensors through which the quantity that differs leaves the step."""
    quantity = difference.quantity
    if quantity.kind is Kind.GRADIENT:
        return flow.ends(CompoundOp.APPLY, [quantity.variable])
    if quantity.kind is Kind.PREDICTION:
        return flow.ends(CompoundOp.RESULT, None)
    names = quantity.read_from if quantity.kind in LOGGED else [quantity.variable]
    return flow.ends(CompoundOp.WRITE, names) or flow.ends(CompoundOp.RESULT, names)[-1:]


def _record_both(experiment: Experiment, sharding: Sharding) -> Flow:
    sides = experiment.sides
    baseline: list[ProcessRecord] = []
    subject: list[ProcessRecord] = []
    try:
        baseline = _record(experiment, sides.baseline, sharding, experiment.subject(sharding))
        if baseline:
            subject = _record(experiment, sides.subject, sharding, None)
    except SideFailed as failure:
        # If the side lives on, the program only needs its own size of batch, and has no flow.
        if not failure.side.is_usable:
            text = f"its step cannot be taken eagerly, to find the line: {failure}"
            raise NoVerdict("unsupported", text) from None
    rows = sum(map(len, sharding.shards(experiment.batch.sizes)))
    flow = Flow(subject, baseline, sides.replicas, rows)
    for record in (*baseline, *subject):
        record.profiles.remove()
    return flow


def _record(
    experiment: Experiment, side: Side, sharding: Sharding, gradients_of: Outcome | None
) -> list[ProcessRecord]:
    request = experiment.request(side, sharding, gradients_of=gradients_of)
    request.recording = True
    replies, archives = side.ask(request, Stepped), side.archives(request.out)
    if all(reply.is_complete for reply in replies):
        return list(map(ProcessRecord, [reply.ops for reply in replies], archives))
    for archive in archives:
        archive.remove()
    return []
