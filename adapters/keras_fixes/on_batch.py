"""`train_on_batch`, `test_on_batch` and `predict_on_batch` give every replica the whole batch.

As with `fit`, every worker passes the same global batch.
"""

from __future__ import annotations

import functools
from typing import Any

import keras
import tensorflow as tf

from distcheck.adapters.keras_fixes.support import workers
from distcheck.adapters.keras_fixes.support.fix import Fix
from distcheck.adapters.keras_fixes.support.replicas import rows_of

FIX = Fix(
    "on-batch",
    clauses=("keras.train_on_batch", "keras.predict_on_batch"),
    requires=("multi-worker", "losses", "added-losses", "empty-batch-norm", "batch-logs"),
)


def _share_out(kind: str, original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    strategy = model.distribute_strategy
    if strategy.num_replicas_in_sync == 1:
        return original(model, *args, **kwargs)
    getattr(model, f"make_{kind}_function")()
    step = getattr(model, name := f"{kind}_function")

    def on_shares(batches: Any) -> Any:
        if isinstance(batches, tf.distribute.DistributedIterator):  # Keras has shared them out.
            return step(batches)
        return step([_shares(strategy, batch) for batch in batches])

    setattr(model, name, on_shares)
    try:
        return original(model, *args, **kwargs)
    finally:
        setattr(model, name, step)


for _kind in ("train", "test", "predict"):
    FIX.around(keras.Model, f"{_kind}_on_batch")(functools.partial(_share_out, _kind))


def _shares(strategy: Any, batch: Any) -> Any:
    """Splits a batch as a distributed dataset does, which `predict` relies on for the order."""
    if any(isinstance(part, tf.distribute.DistributedValues) for part in tf.nest.flatten(batch)):
        return batch
    rows, replicas = int(rows_of(batch)), strategy.num_replicas_in_sync
    size, count = -(-rows // replicas), workers.count(strategy)

    def share(context: Any) -> Any:
        worker, device = divmod(context.replica_id_in_sync_group, replicas // count)
        start = min(rows, size * (device * count + worker))
        return keras.tree.map_structure(lambda part: _rows(part, start, start + size), batch)

    return strategy.experimental_distribute_values_from_function(share)


def _rows(part: Any, start: int, stop: int) -> Any:
    if getattr(part, "shape", ()) == ():
        return part
    if isinstance(part, tf.SparseTensor):
        others = list(part.shape[1:])
        return tf.sparse.slice(part, [start] + [0] * len(others), [stop - start, *others])
    return part[start:stop] if tf.is_tensor(part) else tf.constant(part[start:stop])
