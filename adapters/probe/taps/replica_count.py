"""The replica count that a program sees on the baseline.

The baseline is given the subject's batches. If the program sizes its batch as `64 * replicas`, it
must also get the subject's product there, or its divisor would not fit the batch. Everywhere
else, as in `loss / replicas`, the count must stay 1.
"""

from __future__ import annotations

import sys
from typing import Any

import tensorflow as tf

from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.probe.taps.patching import around_everywhere
from distcheck.adapters.probe.taps.watch import Watch
from distcheck.adapters.user_code.frames import is_users


def install(watch: Watch, replicas: int, per_replica: list[int]) -> None:
    """Makes the count 1, except as a factor of one of the batch sizes in `per_replica`."""

    class Count(int):
        def __mul__(self, other: Any) -> Any:
            if type(other) in (int, float) and is_users(sys._getframe(1).f_code.co_filename):
                watch.observed.replica_factors = sorted({other, *watch.observed.replica_factors})
                return other * (replicas if other in per_replica else 1)
            return 1 * other

        __rmul__ = __mul__

    type(tf.distribute.get_strategy().extended)._num_replicas_in_sync = Count(1)

    def average(
        original: Any, losses: Any, sample_weight: Any = None, global_batch_size: Any = None
    ) -> Any:
        # The argument means the global batch. One replica's share is right only on one replica.
        if type(global_batch_size) is int and global_batch_size in per_replica:
            watch.mark(Fact.LOCAL_DIVISOR)
            global_batch_size *= replicas
        return original(losses, sample_weight, global_batch_size)

    if per_replica:
        around_everywhere({tf.nn.compute_average_loss: average})
