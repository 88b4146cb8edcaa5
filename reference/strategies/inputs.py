"""Distributed input: which rows each replica gets at each step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from distcheck.reference.tensor import nest
from distcheck.reference.tensor.core import Tensor
from distcheck.reference.tensor.data import (
    AutoShardPolicy,
    Dataset,
    Elements,
    TensorSpec,
    take_rows,
)
from distcheck.reference.tensor.errors import OutOfRangeError
from distcheck.reference.values import PerReplica, regroup


@dataclass(frozen=True)
class ValueContext:
    replica_id_in_sync_group: int
    num_replicas_in_sync: int


@dataclass(frozen=True)
class InputContext:
    num_input_pipelines: int
    input_pipeline_id: int
    num_replicas_in_sync: int

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        size, left_over = divmod(global_batch_size, self.num_replicas_in_sync)
        if left_over:
            raise ValueError(f"{global_batch_size} rows do not divide among the replicas")
        return size


@dataclass(frozen=True)
class PerReplicaSpec:
    part: TensorSpec

    def is_compatible_with(self, value: Any) -> bool:
        parts = value.values if isinstance(value, PerReplica) else [value]
        return all(map(self.part.is_compatible_with, parts))


def workers_share(dataset: Dataset, context: InputContext) -> Dataset:
    """Returns the per-replica batches of one worker, from a dataset of global batches."""
    workers, worker = context.num_input_pipelines, context.input_pipeline_id
    policy = dataset.shard_policy
    if policy in (AutoShardPolicy.AUTO, AutoShardPolicy.FILE) and dataset.shard_files:
        return _split_batches(dataset.shard_files(workers, worker), context.num_replicas_in_sync)
    pieces = _split_batches(dataset, context.num_replicas_in_sync)
    return pieces if policy is AutoShardPolicy.OFF else pieces.shard(workers, worker)


def _split_batches(dataset: Dataset, replicas: int) -> Dataset:
    """Cuts each batch of b rows into `replicas` pieces of ceil(b / replicas), front first."""

    def pieces() -> Iterator[Any]:
        for batch in dataset:
            size = math.ceil(len(nest.flatten(batch)[0].array) / replicas)
            for replica in range(replicas):
                yield take_rows(batch, slice(replica * size, (replica + 1) * size))

    return Dataset(pieces, nest.map_structure(_any_rows, dataset.element_spec))


def deal(source: Elements, local_replicas: int, anyone: Callable[[bool], bool]) -> Elements:
    """Hands the elements of `source` to the local replicas in turn.

    The steps go on while any replica anywhere has data, and those that have none get no rows.
    `anyone(flag)` says whether `flag` is true on some worker.
    """

    def steps() -> Iterator[Any]:
        elements = iter(source)
        while True:
            dealt = list(itertools.islice(elements, local_replicas))
            if not anyone(bool(dealt)):
                return
            while len(dealt) < local_replicas:
                dealt.append(nest.map_structure(_no_rows, source.element_spec))
            yield regroup(dealt)

    return Elements(
        steps, nest.map_structure(lambda s: PerReplicaSpec(_any_rows(s)), source.element_spec)
    )


def from_callable(get_next: Callable[[], Any]) -> Elements:
    """The results of `get_next`, until it raises `OutOfRangeError`."""

    def elements() -> Iterator[Any]:
        try:
            while True:
                yield get_next()
        except OutOfRangeError:
            return

    return Elements(elements, ())


def _any_rows(spec: TensorSpec) -> TensorSpec:
    return TensorSpec((None, *spec.dims[1:]), spec.dtype)


def _no_rows(spec: TensorSpec) -> Tensor:
    return Tensor(np.zeros([dim or 0 for dim in _any_rows(spec).dims], spec.dtype))
