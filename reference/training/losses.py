"""The helpers of `tf.nn` that make a replica's loss its share of the global one."""

from __future__ import annotations

from typing import Any

from distcheck.reference.strategies.current import get_replica_context
from distcheck.reference.tensor import ops
from distcheck.reference.tensor.core import Tensor, convert_to_tensor


def _replicas() -> int:
    replica = get_replica_context()
    if replica is None:
        raise RuntimeError("a loss is scaled on a replica, not in cross-replica context")
    return replica.num_replicas_in_sync


def compute_average_loss(
    per_example_loss: Any, sample_weight: Any = None, global_batch_size: int | None = None
) -> Tensor:
    """Divides by the global batch, which by default is this replica's times the replica count."""
    losses = convert_to_tensor(per_example_loss)
    if sample_weight is not None:
        losses = losses * sample_weight
    if global_batch_size is None:
        global_batch_size = len(losses.array) * _replicas()
    return ops.reduce_sum(losses) / max(global_batch_size, 1)  # No rows give 0, not NaN.


def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    """Every replica adds the same penalty, so each counts for a share of it."""
    return ops.reduce_sum(regularization_loss) / _replicas()
