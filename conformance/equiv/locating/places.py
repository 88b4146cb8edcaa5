"""Chooses, by its cause, how to look for the place of a difference, and words what is there."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from distcheck.adapters.probe.protocol import LOGGED, CompoundOp, Fact, Kind
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.batches import DRAWN, EVEN, Deal, repeated
from distcheck.conformance.equiv.experiment import Experiment
from distcheck.conformance.equiv.locating import breaks, factors, products, sources
from distcheck.conformance.equiv.locating.flow import Flow, Node, Tensor, upstream
from distcheck.conformance.equiv.remedies import Slip

_OF_A_FACTOR = ("update-scale", "regularisation", "metric-scale")
_OF_A_WRITE = {
    "counter": "each of the {} replicas advances this",
    "drift": "each replica changes its own copy, by its own rows",
    "one-replica": "only one replica's value is kept",
    "unaggregated": "this uses one replica's gradient, and not the sum of all",
}
_OF_A_BREAK = {
    "per-replica-weights": "divides by this replica's own total",
    "uneven-batch": "takes a replica's share for an equal one, whatever its number of rows",
    "empty-replica": "comes out wrong on a replica without rows",
    "metric-average": "makes a result of this replica's rows alone",
    "unexplained": "is the first to give the replicas another result than one replica",
}
ROUNDING = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
"""A tensor that is off by less than this part of its norm still corresponds."""


@dataclass(frozen=True)
class Place:
    spot: Location = field(default_factory=Location)
    remark: str = ""
    """What goes wrong there."""
    slip: Slip | None = None
    others: tuple[Location, ...] = ()
    """Where the same goes wrong too."""
    lead: str = ""
    """Without a spot: from where the user can look further."""

    def __bool__(self) -> bool:
        return bool(self.spot)


def said(spot: Location, does: str, slip: Slip | None = None) -> Place:
    return Place(spot, f"{spot.creates or 'this'} {does}", slip)


def locate(experiment: Experiment, key: str, cause: str) -> Place:
    """The place is false if it is not known."""
    about, pair = experiment.about(key), experiment.pair
    if about.kind is Kind.RATE:
        return _of_a_rate(experiment, key)
    if cause == "batch-norm" or (experiment.as_written and cause == "empty-replica"):
        rows = min(experiment.batch.sizes)
        over = f"this replica's {rows} rows" if rows else "no rows, on an empty replica"
        does = f"takes its mean and variance over {over}"
        return said(pair.facts.get(Fact.BATCH_NORM, Location()), does)
    if about.kind is Kind.BATCH_LOG and Fact.BUILT_IN_TRAIN_STEP in pair.facts:
        return said(about.location, "is logged as the mean of the replicas' own results")
    search = _Search(experiment, key, cause)
    if cause in _OF_A_WRITE:
        return search.of_a_write()
    if cause == "clipping":
        return search.of_clipping()
    return search.of_a_factor() if cause in _OF_A_FACTOR else search.of_a_break()


def _of_a_rate(experiment: Experiment, key: str) -> Place:
    spot, theirs = (
        experiment.subject().quantities[key].location,
        experiment.subject().stored(key)[0],
    )
    rate = float(experiment.baseline().value(key))
    powers = (rate * experiment.pair.replicas**power for power in (-1, -0.5, 0.5, 1))
    if any(math.isclose(float(theirs), grown, rel_tol=1e-4) for grown in powers):
        remark = "the rate changes with the replica count, and the batch does not"
        return Place(products.behind(spot) or spot, remark, Slip.RATE)
    lead = f"It is set at {sources.shown(spot, '')[0]}, from values that were not followed."
    return Place(slip=Slip.RATE_FROM_RESULTS, lead=lead * bool(spot))


class _Search:
    def __init__(self, experiment: Experiment, key: str, cause: str) -> None:
        self._experiment, self._cause, self._about = experiment, cause, experiment.about(key)
        self._replicas, self._rounding = experiment.pair.replicas, ROUNDING[experiment.precision]

    def _record(self, deal: Deal) -> tuple[Flow, list[tuple[Node, Tensor]]]:
        """Returns the flow, and where the quantity comes out of it."""
        flow, about = self._experiment.flow(deal), self._about
        if about.kind is Kind.GRADIENT:
            return flow, flow.ends(CompoundOp.APPLY, [about.variable])
        if about.kind is Kind.PREDICTION:
            return flow, flow.ends(CompoundOp.RESULT, None)
        names = about.read_from if about.kind in LOGGED else [about.variable]
        return flow, flow.ends(CompoundOp.WRITE, names) or flow.ends(CompoundOp.RESULT, names)[-1:]

    def of_a_write(self) -> Place:
        _, ends = self._record(EVEN)
        spot = next(
            (node.op.location for node, _ in ends if node.op.kind != CompoundOp.RESULT), Location()
        )
        return Place(spot, _OF_A_WRITE[self._cause].format(self._replicas))

    def of_clipping(self) -> Place:
        _, ends = self._record(EVEN)
        bound = breaks.first_bound([tensor for _, tensor in ends])
        optimizer = self._experiment.pair.facts.get(Fact.OPTIMIZER_CLIPS, Location())
        spot = bound.op.location if bound else optimizer
        return said(spot, "bounds each replica's part of the gradient, before they are added")

    def of_a_break(self) -> Place:
        _, ends = self._record(DRAWN if self._cause in ("uneven-batch", "empty-replica") else EVEN)
        tensors = [tensor for _, tensor in ends]
        found = breaks.first_breaks(tensors, self._rounding)
        if self._cause == "per-replica-weights":
            divisions = [node for node in found if node.op.kind in breaks.DIVISIONS]
            found = divisions or breaks.divisions_by_a_part(tensors) or found
        if not found or not breaks.is_certain(found[0]):
            return Place()
        mean = found[0] if found[0].op.kind == "Mean" else breaks.local_mean_behind(found[0])
        spot = (mean or found[0]).op.location
        if does := _OF_A_BREAK.get(self._cause):
            return said(spot, does)
        rows, total = self._experiment.batch.sizes[0], sum(self._experiment.batch.sizes)
        does = f"works on one replica's {rows} rows, not on all {total} of the batch"
        return said(spot, does, Slip.LOCAL_MEAN if mean else None)

    def of_a_factor(self) -> Place:
        """A fault in rare rows may show in the share of one replica only."""
        return self._of_a_factor(repeated(0)) or self._of_a_factor(repeated(self._replicas - 1))

    def _of_a_factor(self, deal: Deal) -> Place:
        flow, ends = self._record(deal)
        tensors, writes = (
            [t for _, t in ends],
            [n for n, _ in ends if n.op.kind == CompoundOp.WRITE],
        )
        if self._about.kind in LOGGED and (
            fed := _stored_ratio(writes) or self._fed_to_keras(writes)
        ):
            return fed
        terms = factors.wrong_terms(flow, tensors, self._rounding)
        terms.sort(key=lambda term: term.of_data == (self._cause == "regularisation"))
        last = upstream(tensors, lambda tensor: not tensor.by_rows)
        reductions = [
            node for node in last if node.op.kind == CompoundOp.REDUCE and node.op.location
        ]
        if terms and reductions and self._about.kind is Kind.RETURNED:
            terms = [replace(terms[0], culprit=reductions[-1])]
        places = [self._of_term(term) for term in terms if term.of_data == terms[0].of_data]
        if places := [place for place in places if place]:
            lines = {(place.spot.file, place.spot.line): place.spot for place in reversed(places)}
            others = [spot for spot in lines.values() if spot != places[0].spot]
            return replace(places[0], others=tuple(reversed(others)))
        if len({node.op.location for node in writes}) == 1 and not terms:
            does = "combines the replicas' values by the variable's aggregation"
            return said(writes[0].op.location, does, Slip.AGGREGATION)
        return Place()

    def _fed_to_keras(self, writes: list[Node]) -> Place:
        """A metric of Keras's own is right, so it has been given the wrong thing."""
        if not writes or len({node.op.call for node in writes}) > 1:
            return Place()
        given = [node for node in upstream(writes[0].inputs, _is_reduced) if node.op.location]
        spot = writes[0].op.location
        if spot.creates or not spot:
            own = [node for node in given if not node.op.location.creates]
            return said(
                own[-1].op.location if own else spot, "is a value for a whole replica's rows"
            )
        inside = any(node.op.call == writes[0].op.call for node in given)
        return (
            said(spot, "gives the metric a value for a whole replica's rows") if inside else Place()
        )

    def _of_term(self, term: factors.Term) -> Place:
        node, replicas = term.culprit, self._replicas
        assert node
        if not node.op.location:  # Keras has taken what the user's last op gave it for a mean.
            given = [
                n
                for n in upstream(node.inputs, _is_reduced)
                if n.op.location and not n.op.location.creates
            ]
            does = f"is no mean over rows, and Keras divides it by the {replicas} replicas"
            return said(given[-1].op.location, does, Slip.DIVIDED_TWICE) if given else Place()
        spot, kind = node.op.location, node.op.kind
        if kind == CompoundOp.REDUCE:
            does = f"makes {term.factor:.3g} times one replica's value of the replicas' parts"
            return said(spot, does, Slip.REDUCTION)
        if kind == CompoundOp.ALL_REDUCE:
            return said(spot, "adds up parts that are then added again", Slip.ADDED_TWICE)
        if term.factor < 1:
            return said(spot, "divides what already has the right size", Slip.DIVIDED_TWICE)
        if not term.of_data:
            return Place(spot, f"each of the {replicas} replicas adds the whole penalty")
        slip = self._slip_of_a_divisor()
        if kind == "Mean" and not spot.creates:
            rows = max(sum(self._experiment.batch.sizes) // replicas, 1)
            mean = f"a mean over this replica's {rows} rows, which the {replicas} replicas then add"
            return Place(spot, mean, slip)
        return said(spot, f"makes each replica's part {term.factor:.3g} times too large", slip)

    def _slip_of_a_divisor(self) -> Slip | None:
        pair = self._experiment.pair
        if Fact.BUILT_IN_TRAIN_STEP in pair.facts or self._about.kind is not Kind.GRADIENT:
            return None
        if pair.grows:
            return Slip.SHARE
        return Slip.TERM if self._cause == "regularisation" else None


def _stored_ratio(writes: list[Node]) -> Place:
    """A metric of the user's own keeps a quotient of two totals in a variable."""
    for write in writes:
        for node in upstream(write.inputs, _is_reduced):
            is_inside = node.op.in_own_metric and write.op.in_own_metric
            if is_inside and node.op.kind in breaks.DIVISIONS and _is_reduced(node.inputs[1]):
                does = "stores each replica's own ratio, and reading it adds them up"
                return said(write.op.location, does, Slip.STORED_RATIO)
    return Place()


def _is_reduced(tensor: Tensor) -> bool:
    return tensor.of_data and not tensor.by_rows


def of_a_fixed_divisor(experiment: Experiment, divisor: int) -> Place:
    """Is for a batch that grows. Without a divisor, which is 1, the place is the sum over rows."""
    flow = experiment.flow(EVEN)
    taped = [t for node in flow.nodes if node.op.kind == CompoundOp.GRADIENT for t in node.inputs]
    way = upstream(taped, _is_reduced)
    if divisor == 1:
        sums = [node for node in way if node.op.kind == "Sum" and node.inputs[0].by_rows]
        return (
            said(sums[0].op.location, "adds up more rows as the batch grows") if sums else Place()
        )
    for node in way:
        wanted = divisor if node.op.kind in breaks.DIVISIONS else 1 / divisor
        given = [tensor.mass for tensor in node.inputs if not tensor.of_data]
        if node.op.kind in ("Mul", *breaks.DIVISIONS) and any(
            math.isclose(mass, wanted, rel_tol=1e-5) for mass in given
        ):
            does = f"divides by {divisor}, which is one replica's share"
            return said(node.op.location, does, Slip.SHARE)
    return Place()
