"""Sums, means and concatenations of one value per replica, computed by the collective kernels."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from distcheck.reference import collectives
from distcheck.reference.tensor.core import IndexedSlices, Tensor, to_array
from distcheck.reference.values import Mirrored

DEFAULT_ALGORITHM = "ring"


class ReduceOp(enum.Enum):
    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(op: ReduceOp | str) -> ReduceOp:
    return op if isinstance(op, ReduceOp) else ReduceOp(op.upper())


def all_reduce(
    op: ReduceOp | str, parts: Sequence[Any], algorithm: str = DEFAULT_ALGORITHM
) -> list[Any]:
    """Returns each replica's copy of the element-wise sum or mean of `parts`."""
    op = as_reduce_op(op)
    if isinstance(parts[0], IndexedSlices):
        # Repeated indices add up, so sparse values are summed by listing all of their rows.
        rows = all_gather([part.values for part in parts], 0, algorithm)
        indices = all_gather([part.indices for part in parts], 0, algorithm)
        return [
            IndexedSlices(x / len(parts) if op is ReduceOp.MEAN else x, at, parts[0].dense_shape)
            for x, at in zip(rows, indices, strict=True)
        ]
    arrays = [to_array(part) for part in parts]
    totals = collectives.all_reduce(arrays, op.name.lower(), algorithm=algorithm)
    return [Tensor(array) for array in totals]


def all_gather(parts: Sequence[Any], axis: int, algorithm: str = DEFAULT_ALGORITHM) -> list[Tensor]:
    arrays = [to_array(part) for part in parts]
    return [Tensor(x) for x in collectives.all_gather(arrays, axis, algorithm=algorithm)]


class ReductionToOneDevice:
    """`tf.distribute.CrossDeviceOps`. The reference has no devices, so destinations don't count."""

    def reduce(self, reduce_op: ReduceOp | str, per_replica_value: Any, destinations: Any) -> Any:
        return Mirrored(
            all_reduce(reduce_op, getattr(per_replica_value, "values", None) or [per_replica_value])
        )

    def batch_reduce(self, reduce_op: ReduceOp | str, value_destination_pairs: Any) -> list[Any]:
        return [self.reduce(reduce_op, *pair) for pair in value_destination_pairs]

    def broadcast(self, tensor: Any, destinations: Any) -> Mirrored:
        copies = [to_array(tensor) for _ in getattr(destinations, "values", [destinations])]
        return Mirrored(map(Tensor, collectives.broadcast(copies, algorithm=DEFAULT_ALGORITHM)))
