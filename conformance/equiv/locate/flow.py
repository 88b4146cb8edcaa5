"""The dataflow graph of one recorded step, with each tensor compared with the baseline's.

Ops that the same calls have led to, on any replica or side, are each other's *counterparts*.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from distcheck.adapters.probe.archive import Archive
from distcheck.adapters.probe.protocol import OUTSIDE, CompoundOp, Op
from distcheck.conformance.equiv.locate.relations import Profile, Relation, relate

DIVISIONS = ("RealDiv", "DivNoNan", "Div")
_OF_SHAPE_ALONE = ("Shape", "ShapeN", "Size", "Rank")
_SAME_ROWS = 0.01
"""A tensor whose rows are off by less than this part of its norm has the rows of the batch."""
_Counterparts = dict[tuple[bool, str], list[tuple[Op, Archive]]]
"""The counterparts of each op, by whether it lies outside the replicas, and by its key."""


class ProcessRecord(NamedTuple):
    """The ops that one process has recorded, and the profiles of their tensors."""

    ops: list[Op]
    profiles: Archive


@dataclass(eq=False)
class FlowTensor:
    """An edge of the graph."""

    producer: FlowNode | None = None
    relation: Relation | None = None
    """None if the baseline has nothing to compare it with."""
    mass: float = math.nan
    """The sum of its absolute values on the first replica."""
    variable: str = ""
    """The key of the variable that it was read from, if any."""
    depends_on_data: bool = False
    """Whether it depends on the values in the batch."""
    depends_on_variables: bool = False
    """Whether it depends on the value of a variable."""

    @property
    def by_rows(self) -> bool:
        """Whether each replica has some rows of it."""
        return bool(self.relation and self.relation.by_rows)

    @property
    def is_reduced(self) -> bool:
        """Whether it comes from the data, and is no longer made of rows, as a loss is."""
        return self.depends_on_data and not self.by_rows


@dataclass(eq=False)
class FlowNode:
    """An op of the graph."""

    op: Op
    index: int
    """Its place in the order of the step."""
    inputs: list[FlowTensor]
    outputs: list[FlowTensor] = field(default_factory=list)


class Flow:
    """The graph of the first replica's ops, and of those that run outside the replicas."""

    def __init__(
        self, subject: list[ProcessRecord], baseline: list[ProcessRecord], replicas: int, rows: int
    ) -> None:
        self.nodes: list[FlowNode] = []
        self._replicas, self._rows, self._records = replicas, rows, subject
        self._tensors: dict[int, FlowTensor] = {}
        self._written: dict[str, list[FlowTensor]] = {}
        self._subject, self._baseline = _counterparts(subject), _counterparts(baseline)
        for op in subject[0].ops if subject else []:
            if op.replica in (0, OUTSIDE):
                self._add(op)
        for node in self.nodes:  # Only now are all relations known.
            _mark_dependencies(node)

    def _add(self, op: Op) -> None:
        inputs = [self._tensor(number) for number in op.inputs]
        if op.kind == "Identity":  # The sides copy a tensor at different moments.
            self._tensors[op.outputs[0]] = inputs[0]
            return
        is_read = bool(op.names and op.outputs)
        node = FlowNode(op, len(self.nodes), inputs)
        if is_read:
            node.inputs = [*self._written.get(op.names[0], []), *inputs[1:]]
        else:
            for index, tensor in enumerate(inputs):
                if not tensor.relation or _is_shard_of_the_batch(tensor, op):
                    tensor.relation = self._relation(op, "inputs", index) or tensor.relation
        for index, number in enumerate(op.outputs):
            # A variable is read more often on one side. What uses the value shows how it compares.
            relation = None if is_read else self._relation(op, "outputs", index)
            tensor = FlowTensor(node, relation, self._mass(number), op.names[0] if is_read else "")
            self._tensors[number] = tensor
            node.outputs.append(tensor)
        if op.kind == CompoundOp.WRITE:
            self._written.setdefault(op.names[0], []).extend(inputs)
        self.nodes.append(node)

    def _tensor(self, number: int) -> FlowTensor:
        if number not in self._tensors:
            self._tensors[number] = FlowTensor(mass=self._mass(number))
        return self._tensors[number]

    def _mass(self, number: int) -> float:
        profile = Profile.of(self._records[0].profiles.get(str(number)))
        return profile.mass if profile else math.nan

    def _relation(self, op: Op, end: Literal["inputs", "outputs"], index: int) -> Relation | None:
        def profiles(side: _Counterparts) -> list[Profile]:
            counterparts = side[op.replica == OUTSIDE, op.key]
            stored = (
                archive.get(str(number))
                for counterpart, archive in counterparts
                for number in getattr(counterpart, end)[index : index + 1]
            )
            return list(filter(None, map(Profile.of, stored)))

        whole, parts = profiles(self._baseline), profiles(self._subject)
        if not whole or len(parts) != (1 if op.replica == OUTSIDE else self._replicas):
            return None
        return relate(parts, whole[0], self._replicas, self._rows)

    def ends(
        self, kind: CompoundOp, names: Iterable[str] | None
    ) -> list[tuple[FlowNode, FlowTensor]]:
        """What is applied or written to these variables, or returned under these names, or all."""
        wanted = None if names is None else set(names)
        return [
            (node, tensor)
            for node in self.nodes
            if node.op.kind == kind
            for name, tensor in zip(node.op.names, node.inputs, strict=False)
            if wanted is None or name in wanted
        ]


def _counterparts(records: list[ProcessRecord]) -> _Counterparts:
    found: _Counterparts = defaultdict(list)
    for rank, (ops, profiles) in enumerate(records):
        for op in sorted(ops, key=lambda op: op.replica):
            if not (rank and op.replica == OUTSIDE):
                found[op.replica == OUTSIDE, op.key].append((op, profiles))
    return found


def _is_shard_of_the_batch(tensor: FlowTensor, op: Op) -> bool:
    """Whether it is a replica's shard of the batch, which must be compared again.

    Where it was made, one replica's part of the batch stood against all of the baseline's.
    """
    made_outside = tensor.producer and tensor.producer.op.replica == OUTSIDE
    return bool(made_outside and tensor.by_rows and op.replica != OUTSIDE)


def _mark_dependencies(node: FlowNode) -> None:
    for tensor in node.inputs:
        tensor.depends_on_data |= _follows_rows(tensor)
    given = [] if node.op.kind in _OF_SHAPE_ALONE else node.inputs
    for tensor in node.outputs:
        tensor.depends_on_data = _follows_rows(tensor) or any(
            other.depends_on_data for other in given
        )
        tensor.depends_on_variables = bool(tensor.variable) or any(
            other.depends_on_variables for other in given
        )


def _follows_rows(tensor: FlowTensor) -> bool:
    """Whether it has the batch's rows, as noise for each row has, but not a replica's `range`."""
    return bool(tensor.relation and tensor.by_rows and tensor.relation.error < _SAME_ROWS)


def upstream(ends: Iterable[FlowTensor], through: Callable[[FlowTensor], bool]) -> list[FlowNode]:
    """The nodes that lead to `ends` through such tensors alone, in the order of the step."""
    found: set[FlowNode] = set()
    waiting = list(ends)
    while waiting:
        tensor = waiting.pop()
        if tensor.producer and tensor.producer not in found and through(tensor):
            found.add(tensor.producer)
            waiting += tensor.producer.inputs
    return sorted(found, key=lambda node: node.index)
