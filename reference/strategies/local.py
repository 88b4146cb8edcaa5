"""The strategies that live in one process. They differ only in where variables are kept."""

from __future__ import annotations

from collections.abc import Sequence

from distcheck.reference import collectives
from distcheck.reference.strategies.base import Strategy
from distcheck.reference.strategies.combining import DEFAULT_ALGORITHM
from distcheck.reference.strategies.extended import StrategyExtended
from distcheck.reference.tensor.core import Array
from distcheck.reference.variables.base import (
    Declaration,
    PlainVariable,
    Variable,
    VariableSynchronization,
)
from distcheck.reference.variables.distributed import (
    AggregatingVariable,
    MirroredVariable,
    SyncOnReadVariable,
)


class MirroredExtended(StrategyExtended):
    def create_variable(self, declaration: Declaration, initial: Array) -> Variable:
        proposed = self.everyone("a new variable", [initial for _ in self.worker_devices])
        agreed = collectives.broadcast(proposed, algorithm=self.algorithm)
        on_read = declaration.synchronization is VariableSynchronization.ON_READ
        kind = SyncOnReadVariable if on_read else MirroredVariable
        return kind(declaration, [agreed[replica] for replica in self.replica_ids], self.strategy)


class MirroredStrategy(Strategy):
    """A replica on each device, with its own copy of every variable."""

    def __init__(self, devices: Sequence[str], *, algorithm: str = DEFAULT_ALGORITHM) -> None:
        super().__init__(MirroredExtended(self, devices, algorithm))


class CentralExtended(StrategyExtended):
    def create_variable(self, declaration: Declaration, initial: Array) -> Variable:
        if len(self.worker_devices) > 1:
            return AggregatingVariable(declaration, [initial], self.strategy)
        variable = PlainVariable(declaration, initial)  # One replica has nothing to aggregate.
        variable.strategy = self.strategy
        return variable


class CentralStorageStrategy(Strategy):
    """A replica on each compute device, and one copy of every variable."""

    def __init__(
        self,
        compute_devices: Sequence[str],
        parameter_device: str,
        *,
        algorithm: str = DEFAULT_ALGORITHM,
    ) -> None:
        super().__init__(CentralExtended(self, compute_devices, algorithm))
        self.extended.parameter_devices = (parameter_device,)


class OneDeviceStrategy(CentralStorageStrategy):
    """One replica, with its variables beside it."""

    def __init__(self, device: str) -> None:
        super().__init__([device], device)
