"""TPU-style replication: one program on every core, fed by the host.

The program is the same everywhere, so a core learns which it is from its input. With outputs and
targets concatenated across cores, all of them compute the same loss and metrics.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from distcheck.reference import context
from distcheck.reference.strategies.local import MirroredStrategy
from distcheck.reference.tensor import nest
from distcheck.reference.tensor.core import Tensor, convert_to_tensor
from distcheck.reference.tensor.data import Dataset, take_rows
from distcheck.reference.values import regroup


def cross_replica_sum(x: Any) -> Any:
    return context.replica().all_reduce("SUM", x)


def cross_replica_concat(x: Any) -> Any:
    """Gives every core the rows of all, exactly.

    Masking each core's rows into float32 and summing would round integers above 2**24, and spread
    a NaN to every core's slot, so the rows are moved instead. A core's gradient is that of its own
    rows, summed over all cores' losses: divide the loss by the number of cores.
    """
    return context.replica().all_gather(x, 0)


class TPUStrategy(MirroredStrategy):
    def infeed(self, data: Any, mode: str) -> Iterator[Any]:
        """Yields `(core ids, rows)` for each global batch, or just the rows in `predict`.

        `data` is a dataset of batches, or one batch of arrays. Shapes are fixed at compile time,
        so every core must get the same number of rows.
        """
        if mode not in ("train", "evaluate", "predict"):
            raise ValueError(f"unknown mode {mode!r}")
        cores = self.num_replicas_in_sync
        for batch in data if isinstance(data, Dataset) else [data]:
            batch = nest.map_structure(convert_to_tensor, batch)
            size, left_over = divmod(len(nest.flatten(batch)[0].array), cores)
            if left_over:
                raise ValueError(f"a batch must divide evenly among {cores} cores")
            parts = [take_rows(batch, slice(c * size, (c + 1) * size)) for c in range(cores)]
            if mode != "predict":
                parts = [(Tensor(np.full(size, c, "int32")), x) for c, x in enumerate(parts)]
            yield regroup(parts)
