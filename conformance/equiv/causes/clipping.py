"""Each replica clips its own part of the gradient, where the baseline clips the whole."""

from __future__ import annotations

from distcheck.adapters.probe.protocol import CompoundOp, Fact
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.cause import Cause, Match, Remedy
from distcheck.conformance.equiv.diagnose.signs import (
    CLIPS_BEFORE_THE_SUM,
)
from distcheck.conformance.equiv.locate import breaks
from distcheck.conformance.equiv.locate.flow import FlowNode, FlowTensor, upstream
from distcheck.conformance.equiv.remedy.snippets import REPLICA_COUNT
from distcheck.conformance.equiv.results import Culprit, Diagnosis
from distcheck.conformance.equiv.setup.shardings import EQUAL

_EVIDENCE = (
    "Each replica changes the gradient that its tape returns, not in proportion, before the sum."
)
_BOUNDING_OPS = {"ClipByValue", "Minimum", "Maximum", "L2Loss", "Sqrt", "Rsqrt", "Sign", "Tanh"}


def _locate(diagnosis: Diagnosis) -> Culprit:
    assert diagnosis.difference
    bound = _first_bound(breaks.results_of(diagnosis.difference, EQUAL))
    optimizer = diagnosis.sides.facts.get(Fact.OPTIMIZER_CLIPS, Location())
    does = "bounds each replica's part of the gradient, before they are added"
    return Culprit.that(bound.op.location if bound else optimizer, does)


def _first_bound(gradients: list[FlowTensor]) -> FlowNode | None:
    """Returns the first op between the tape and the optimizer that is part of clipping."""

    def is_from_the_tape(tensor: FlowTensor) -> bool:
        return bool(tensor.producer and tensor.producer.op.kind == CompoundOp.GRADIENT)

    between = upstream(gradients, lambda t: t.depends_on_data and not is_from_the_tape(t))
    made_of_gradients: set[FlowTensor] = set()
    for node in between:
        if any(tensor in made_of_gradients or is_from_the_tape(tensor) for tensor in node.inputs):
            if node.op.kind in _BOUNDING_OPS:
                return node
            made_of_gradients.update(node.outputs)
    return None


CAUSE = Cause(
    id="clipping",
    title="Gradients are clipped before they are aggregated",
    recognised_by="The tape's gradients add up correctly, but each replica changes its own before "
    "the sum.",
    explains={CLIPS_BEFORE_THE_SUM: lambda signs: Match([_EVIDENCE])},
    locate=_locate,
    remedy=Remedy(
        "Add the gradients up first, and clip the sum. The optimizer adds again, so give it a "
        "share:\n"
        '    gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)\n'
        "    gradients, _ = tf.clip_by_global_norm(gradients, LIMIT)\n"
        f"    gradients = [g / {REPLICA_COUNT} for g in gradients]"
    ),
    hides_uneven_batches=True,
)
