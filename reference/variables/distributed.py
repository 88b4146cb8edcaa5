"""Variables that several replicas share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from distcheck.reference import context
from distcheck.reference.tensor.core import Array, Tensor
from distcheck.reference.values import DistributedValues, PerReplica, select
from distcheck.reference.variables.base import (
    Declaration,
    PlainVariable,
    Variable,
    VariableAggregation,
)


class DistributedVariable(Variable, DistributedValues):
    """A container of copies, which are its `values`."""

    def __init__(self, declaration: Declaration, initials: Sequence[Array], strategy: Any) -> None:
        Variable.__init__(self, declaration, initials[0])
        DistributedValues.__init__(self, [PlainVariable(declaration, x) for x in initials])
        if self.aggregation is VariableAggregation.MEAN and self.dtype.kind in "iu":
            raise ValueError(f"{self.name} holds integers, so it cannot hold a mean")
        self.strategy = strategy
        for copy in self.values:
            copy.container = self

    def _aggregate(self, value: Any) -> Any:
        """Combines one value per replica into one, as the variable's aggregation says."""
        extended = self.strategy.extended
        if self.aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
            return extended.first_replica(value)
        if self.aggregation is VariableAggregation.NONE:
            if self.strategy.num_replicas_in_sync > 1:
                raise ValueError(f"{self.name} needs an aggregation to combine several replicas")
            return value
        return select(0, extended.reduce_to(self.aggregation.name, value, self))


class SyncOnWriteVariable(DistributedVariable):
    """Replicas agree on each update before it is made, so its copies are always equal."""

    def write(self, operation: str, value: Any) -> None:
        if replica := context.replica():
            replica.meet(
                f"a write of {self.name}",
                lambda _, parts: self.write(operation, self._aggregate(parts)),
                (value,),
            )
        else:
            self._write_copies(operation, value)

    def _write_copies(self, operation: str, value: Any) -> None:
        for copy in self.values:
            copy.write(operation, value)


class MirroredVariable(SyncOnWriteVariable):
    """One copy on each replica."""

    def value(self) -> Tensor:
        index = context.copy_index()
        if index is None:
            # Across replicas a tape sees the copy that was read, and on a replica the container.
            copy: Tensor = self.values[0].value()
            return copy
        return self._watched(self.values[index].array)

    def _write_copies(self, operation: str, value: Any) -> None:
        index = context.copy_index()
        if index is None:
            super()._write_copies(operation, value)
        else:  # `extended.update` is visiting each copy in turn.
            self.values[index].write(operation, value)


class AggregatingVariable(SyncOnWriteVariable):
    """One copy in all, which every replica reads."""

    def value(self) -> Tensor:
        return self._watched(self.values[0].array)


class SyncOnReadVariable(DistributedVariable):
    """Each replica writes its own copy. They are combined only when read from outside."""

    def value(self) -> Tensor:
        index = context.copy_index()
        if index is not None:
            return self._watched(self.values[index].array)
        combined: Tensor = self._aggregate(PerReplica(copy.value() for copy in self.values))
        return combined

    def write(self, operation: str, value: Any) -> None:
        index = context.copy_index()
        if index is not None:
            self.values[index].write(operation, value)
        elif self.aggregation is not VariableAggregation.SUM:
            for copy in self.values:
                copy.write(operation, value)
        elif operation == "update":
            # Replica 0 takes the whole. Even shares would round, or lose an integer's remainder.
            for copy, replica in zip(self.values, self.strategy.extended.replica_ids, strict=True):
                copy.write(operation, value if replica == 0 else np.zeros_like(copy.array))
        else:
            raise ValueError(f"{self.name} is a sum over replicas: change it inside `run`")
