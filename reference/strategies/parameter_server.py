"""Variables on parameter servers, and functions that are scheduled on workers."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from distcheck.reference.strategies.base import Strategy
from distcheck.reference.strategies.extended import StrategyExtended
from distcheck.reference.tensor import nest
from distcheck.reference.tensor.core import Array
from distcheck.reference.tensor.errors import CancelledError
from distcheck.reference.variables.base import Declaration, PlainVariable, Variable
from distcheck.reference.variables.sharded import Partitioner, ShardedVariable


class ParameterServerExtended(StrategyExtended):
    def __init__(self, strategy: Strategy, servers: int) -> None:
        super().__init__(strategy, ["/job:chief/task:0"])
        self.partitioner: Partitioner | None = None
        self.parameter_devices = tuple(f"/job:ps/task:{task}" for task in range(servers))
        self._next_server: Iterator[str] = itertools.cycle(self.parameter_devices)

    def create_variable(self, declaration: Declaration, initial: Array) -> Variable:
        """Scalars and empty ones stay whole. If rows do not divide, the first shards get more."""
        count = 1
        if self.partitioner and initial.ndim and initial.size:
            count = min(self.partitioner(initial), len(initial))
        if count <= 1:
            return self._place(declaration, initial)
        shards = [self._place(declaration, rows) for rows in np.array_split(initial, count)]
        return ShardedVariable(declaration, initial, shards)

    def colocate_vars_with(self, variable: Variable) -> AbstractContextManager[None]:
        super().colocate_vars_with(variable)
        return self._all_on(variable.device)

    @contextmanager
    def _all_on(self, server: str) -> Iterator[None]:
        in_turn, self._next_server = self._next_server, itertools.repeat(server)
        try:
            yield
        finally:
            self._next_server = in_turn

    def _place(self, declaration: Declaration, initial: Array) -> Variable:
        variable = PlainVariable(declaration, initial)
        variable.strategy, variable.device = self.strategy, next(self._next_server)
        return variable


class ParameterServerStrategy(Strategy):
    """Each worker is a single replica, and none waits for another."""

    def __init__(self, workers: int, servers: int) -> None:
        super().__init__(ParameterServerExtended(self, servers))
        self.workers = workers


class PerWorkerValues:
    """Stands for a different object on each worker."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    def __iter__(self) -> Iterator[Any]:
        return PerWorkerValues([iter(dataset) for dataset in self.values])

    def __next__(self) -> Any:
        raise NotImplementedError("a per-worker iterator is advanced by a scheduled function")


class RemoteValue:
    def __init__(self, coordinator: ClusterCoordinator, call: Callable[[int], Any]) -> None:
        self._coordinator = coordinator
        self.call = call
        self.value: Any = None
        self.error: Exception | None = None

    def get(self) -> Any:
        self._coordinator.work()
        if self.error:
            raise self.error
        return self.value

    def fetch(self) -> Any:
        return nest.map_structure(lambda tensor: tensor.numpy(), self.get())


class ClusterCoordinator:
    """Takes one legal order: functions run when they are waited for, on the workers in turn."""

    def __init__(self, strategy: ParameterServerStrategy) -> None:
        self.strategy = strategy
        self._queue: deque[RemoteValue] = deque()
        self._next_worker = itertools.cycle(range(strategy.workers))
        self._error: Exception | None = None

    def schedule(
        self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> RemoteValue:
        def call(worker: int) -> Any:
            own_args, own_kwargs = nest.map_structure(
                lambda x: x.values[worker] if isinstance(x, PerWorkerValues) else x,
                (args, kwargs or {}),
            )
            return fn(*own_args, **own_kwargs)

        self._queue.append(RemoteValue(self, call))
        return self._queue[-1]

    def work(self) -> None:
        """Empties the queue. After a function has failed, the others are cancelled."""
        while self._queue:
            remote = self._queue.popleft()
            if self._error:
                remote.error = CancelledError("an earlier function failed")
                continue
            try:
                remote.value = remote.call(next(self._next_worker))
            except Exception as error:
                self._error = remote.error = error

    def join(self) -> None:
        """Raises the first error since the last time that one was raised."""
        self.work()
        error, self._error = self._error, None
        if error:
            raise error

    def done(self) -> bool:
        return not self._queue

    def fetch(self, val: Any) -> Any:
        return nest.map_structure(lambda x: x.fetch() if isinstance(x, RemoteValue) else x, val)

    def create_per_worker_dataset(self, dataset_fn: Callable[[], Any]) -> PerWorkerValues:
        return PerWorkerValues([dataset_fn() for _ in range(self.strategy.workers)])
