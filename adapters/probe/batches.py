"""Draws a program's batches as its replicas get them, and feeds chosen rows of them back."""

from __future__ import annotations

import itertools
import pickle
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute.mirrored_strategy import MirroredExtended

from distcheck.adapters.errors import BadProgram
from distcheck.adapters.probe.protocol import DataPass, Fact, Shards

_UNUSUAL_BATCHES = 6
"""How many batches are kept for being split in a new way."""
_MOST_DIGESTS = 100_000
NOT_IN_BATCHES = "its data is not in batches: call `.batch(...)` on the dataset"


def _rows(leaf: Any) -> int:
    if leaf.shape.rank == 0:
        raise BadProgram(NOT_IN_BATCHES)
    if isinstance(leaf, tf.SparseTensor):
        return int(leaf.dense_shape[0])
    return int(leaf.nrows() if isinstance(leaf, tf.RaggedTensor) else leaf.shape[0])


def _join(parts: list[Any]) -> Any:
    if isinstance(parts[0], tf.SparseTensor):
        return tf.sparse.concat(0, parts, expand_nonconcat_dims=True)
    # A replica without rows may have been given a batch of another width.
    filled = [part for part in parts if _rows(part)] or parts[:1]
    try:
        return tf.concat(filled, 0)
    except tf.errors.InvalidArgumentError:
        shapes = " and ".join(str(part.shape) for part in filled)
        raise BadProgram(
            f"its replicas get batches of shapes {shapes}, which make no global batch: "
            "pad them to one width"
        ) from None


def _take(leaf: Any, rows: list[int]) -> Any:
    if not isinstance(leaf, tf.SparseTensor):
        return tf.gather(leaf, tf.constant(rows, tf.int64))
    shape = [int(size) for size in leaf.dense_shape]
    picks = [np.flatnonzero(leaf.indices.numpy()[:, 0] == row) for row in rows]
    chosen = np.concatenate([np.zeros(0, np.int64), *picks])
    indices = leaf.indices.numpy()[chosen]
    indices[:, 0] = np.repeat(range(len(rows)), [len(pick) for pick in picks])
    return tf.SparseTensor(indices, tf.gather(leaf.values, chosen), [len(rows), *shape[1:]])


def _digests(leaves: list[list[Any]]) -> list[int]:
    """Returns a number for each row of a batch, from those of its leaves that are dense."""
    total = sum(map(_rows, leaves[0]))
    digests = [0] * total
    for parts in leaves:
        if isinstance(parts[0], tf.Tensor) and sum(map(_rows, parts)) == total:
            for number, row in enumerate(row for part in parts for row in part.numpy()):
                digests[number] = zlib.crc32(_content(np.asarray(row)), digests[number])
    return digests


def _content(row: Any) -> bytes:
    """Versions of Keras give the same numbers in different dtypes."""
    if row.dtype.kind in "OS":
        return repr(row.tolist()).encode()
    return bytes((row if row.dtype.kind == "c" else row.astype(np.float32)).tobytes())


class BatchFeed:
    """One stream of batches: the training data, or the validation data."""

    def __init__(self, strategy: Any, iterator: Any) -> None:
        self._strategy, self._iterator = strategy, iterator
        self._spec = tf.nest.map_structure(
            lambda spec: getattr(spec, "_value_specs", [spec])[0], iterator.element_spec
        )

    def read_pass(
        self, prefix: str, first: int, limit: int, seconds: float | None, *, digesting: bool
    ) -> DataPass:
        """Reads up to `limit` batches. Saves the `first` few, unusual splits, and the last."""
        sizes: list[list[int]] = []
        kept: dict[int, list[list[int]]] = {}
        digests: list[int] = []
        started, ended = time.monotonic(), False

        def keep(index: int, leaves: list[list[Any]]) -> None:
            kept[index] = [[_rows(part) for part in leaf] for leaf in leaves]
            Path(f"{prefix}{index}").write_bytes(pickle.dumps(leaves))

        leaves: list[list[Any]] = []
        for index in itertools.count():
            if index >= first and seconds and time.monotonic() - started > seconds:
                break
            try:
                batch = next(self._iterator)
            except (StopIteration, tf.errors.OutOfRangeError):
                ended = True
                break
            if index == limit:
                break
            leaves = [self._parts(leaf) for leaf in tf.nest.flatten(batch) if leaf is not None]
            split = [_rows(part) for part in leaves[0]]
            if index < first or (split not in sizes and len(kept) < first + _UNUSUAL_BATCHES):
                keep(index, leaves)
            sizes.append(split)
            if digesting and len(digests) < _MOST_DIGESTS:
                digests += _digests(leaves)
        if sizes:
            keep(len(sizes) - 1, leaves)
        self._iterator = None
        return DataPass(sizes=sizes, saved=kept, ended=ended, digests=digests)

    def _parts(self, leaf: Any) -> list[Any]:
        return list(self._strategy.experimental_local_results(leaf))

    def replay(self, files: list[str], shards: list[Shards], local_replicas: slice) -> Any:
        """Returns an endless distributed dataset of one batch.

        `files` hold each process's parts of it. `shards` has, for each leaf, the rows that each
        replica is to get, and `local_replicas` chooses the replicas of this process.
        """
        sharded = [
            [_take(leaf, rows) for rows in leaf_shards[local_replicas]]
            for leaf, leaf_shards in zip(map(_join, _load(files)), shards, strict=True)
        ]
        specs = tf.nest.flatten(self._spec)
        present = [i for i, spec in enumerate(specs) if spec.value_type is not type(None)]
        for position, leaf_shards, parts in zip(present, shards, sharded, strict=True):
            if parts[0].dtype != (dtype := specs[position].dtype):  # Another Keras has drawn them.
                parts[:] = [tf.cast(part, dtype) for part in parts]
            if specs[position].shape.rank and specs[position].shape[0] is not None:
                sizes = {
                    len(rows) for rows in leaf_shards
                }  # The program may rely on a static size.
                size = sizes.pop() if len(sizes) == 1 else None
                specs[position] = specs[position]._unbatch()._batch(size)
        spec = tf.nest.pack_sequence_as(self._spec, specs)

        def one_part(leaves: tuple[Any, ...]) -> Any:
            placed = dict(zip(present, leaves, strict=True))
            part = tf.nest.pack_sequence_as(spec, [placed.get(i) for i in range(len(specs))])
            variant = tf.data.experimental.to_variant(tf.data.Dataset.from_tensors(part))
            return tf.data.experimental.from_variant(variant, spec)

        def dataset(context: Any) -> Any:
            whole, *rest = map(one_part, zip(*sharded, strict=True))
            for part in rest:
                whole = whole.concatenate(part)
            return whole.repeat()

        # To prefetch to the devices would cost more than a small model's step. Other kinds
        # of strategy do not take the option, or need their inputs placed.
        if type(self._strategy.extended) is not MirroredExtended:
            return self._strategy.distribute_datasets_from_function(dataset)
        options = tf.distribute.InputOptions(experimental_fetch_to_device=False)
        return self._strategy.distribute_datasets_from_function(dataset, options)

    def facts(self) -> list[Fact]:
        specs = tf.nest.flatten(self._spec)
        inputs = {
            Fact.RAGGED_INPUT: any(isinstance(spec, tf.RaggedTensorSpec) for spec in specs),
            Fact.SPARSE_INPUT: any(isinstance(spec, tf.SparseTensorSpec) for spec in specs),
            Fact.BOOL_INPUT: any(getattr(spec, "dtype", None) == tf.bool for spec in specs),
            Fact.STRING_INPUT: any(getattr(spec, "dtype", None) == tf.string for spec in specs),
        }
        return [fact for fact, present in inputs.items() if present]


def _load(files: list[str]) -> list[list[Any]]:
    """Returns each leaf of a saved batch, as a list of the parts of all replicas."""
    saved = [pickle.loads(Path(file).read_bytes()) for file in files]
    return [[part for parts in leaf for part in parts] for leaf in zip(*saved, strict=True)]
