"""Mirrored replicas on several workers. Each worker is a thread that runs the whole program."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from distcheck.reference.strategies.base import Strategy
from distcheck.reference.strategies.combining import DEFAULT_ALGORITHM
from distcheck.reference.strategies.local import MirroredExtended
from distcheck.reference.strategies.turns import require_agreement
from distcheck.reference.tensor.errors import UnavailableError


class Cluster:
    """Where workers meet. It stands for the network, and computes nothing."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._changed = threading.Condition()
        self._offers: list[list[tuple[str, Any]]] = [[] for _ in range(workers)]
        self._gone: set[int] = set()

    def meet(self, worker: int, purpose: str, value: Any) -> list[Any]:
        """Returns what each worker brought to this meeting, its k-th."""
        with self._changed:
            k = len(self._offers[worker])
            self._offers[worker].append((purpose, value))
            self._changed.notify_all()
            while absent := {w for w, offers in enumerate(self._offers) if len(offers) <= k}:
                if absent & self._gone:
                    raise UnavailableError(f"worker {min(absent & self._gone)} has gone")
                self._changed.wait()
        purposes, values = zip(*(offers[k] for offers in self._offers), strict=True)
        require_agreement("worker", purposes)
        return list(values)

    def leave(self, worker: int) -> None:
        with self._changed:
            self._gone.add(worker)
            self._changed.notify_all()


class MultiWorkerExtended(MirroredExtended):
    def __init__(self, strategy: Strategy, cluster: Cluster, worker: int, algorithm: str) -> None:
        super().__init__(strategy, [f"/job:worker/task:{worker}"], algorithm)
        self.cluster, self.worker, self.workers = cluster, worker, cluster.workers

    def everyone(self, purpose: str, local: Sequence[Any]) -> list[Any]:
        return [part for parts in self.cluster.meet(self.worker, purpose, local) for part in parts]


class MultiWorkerMirroredStrategy(Strategy):
    """One worker's view. It differs from `MirroredStrategy` only in whom `everyone` reaches."""

    def __init__(
        self, cluster: Cluster, worker: int, *, algorithm: str = DEFAULT_ALGORITHM
    ) -> None:
        super().__init__(MultiWorkerExtended(self, cluster, worker, algorithm))
