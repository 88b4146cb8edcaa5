"""The replica count that a program sees on the baseline.

The baseline is given the subject's batches. If the program sizes its batch as `64 * replicas`, it
must also get the subject's product there, or its divisor would not fit the batch. Everywhere
else, as in `loss / replicas`, the count must stay 1.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.probe.stack import direct_caller
from distcheck.adapters.probe.taps.patching import AliasedPatch, Declarations, Replacement, Tap
from distcheck.adapters.probe.taps.program_state import ProgramState
from distcheck.adapters.user_code.frames import is_users


class ReplicaCountTap(Tap):
    """The tap that makes the count 1, except as a factor of one of `per_replica_sizes`."""

    def __init__(self, program: ProgramState, replicas: int, per_replica_sizes: list[int]) -> None:
        self._program, self._replicas = program, replicas
        self._per_replica_sizes = per_replica_sizes

    def patches(self) -> Declarations:
        times = self._times

        class Count(int):
            """The number 1, which notices what it is multiplied by."""

            def __mul__(self, other: Any) -> Any:
                return times(other)

            __rmul__ = __mul__

        default = type(tf.distribute.get_strategy().extended)
        yield Replacement(default, "_num_replicas_in_sync", Count(1))

    def _times(self, factor: Any) -> Any:
        if type(factor) in (int, float) and is_users(direct_caller().f_code.co_filename):
            observed = self._program.observed
            observed.replica_factors = sorted({factor, *observed.replica_factors})
            if factor in self._per_replica_sizes:
                return factor * self._replicas
        return 1 * factor


class LocalDivisorTap(Tap):
    """The tap that scales a divisor which is one of `per_replica_sizes`, as the batch has grown."""

    def __init__(self, program: ProgramState, replicas: int, per_replica_sizes: list[int]) -> None:
        self._program, self._replicas = program, replicas
        self._per_replica_sizes = per_replica_sizes

    def patches(self) -> Declarations:
        yield AliasedPatch(tf.nn, "compute_average_loss", self._average)

    def _average(
        self,
        original: Any,
        per_example_loss: Any,
        sample_weight: Any = None,
        global_batch_size: Any = None,
    ) -> Any:
        # The argument means the global batch. One replica's share is right only on one replica.
        if type(global_batch_size) is int and global_batch_size in self._per_replica_sizes:
            self._program.note_fact(Fact.LOCAL_DIVISOR)
            global_batch_size *= self._replicas
        return original(per_example_loss, sample_weight, global_batch_size)
