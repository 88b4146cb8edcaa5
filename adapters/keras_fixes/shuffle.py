"""Each worker shuffles in its own way before it takes its share, so the shares do not fit.

Keras 3.16.0 avoids that for arrays by taking them in the same order in every epoch. This fix then
changes nothing for them, and acts again if a later release takes that back.
"""

from __future__ import annotations

import random
import secrets
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras.src.backend.tensorflow.trainer import TFEpochIterator
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter
from tensorflow.python.eager.context import Context, context

from distcheck.adapters.keras_fixes.support import workers
from distcheck.adapters.keras_fixes.support.fix import Fix

FIX = Fix(
    "shuffle",
    clauses=("keras.shuffle",),
    requires=("multi-worker",),
    uses=(
        (TFEpochIterator, "_distribute_strategy"),
        (ArrayDataAdapter, "_shuffle"),
        (Context, "_seed"),
    ),
)


@FIX.around(TFEpochIterator, "_get_iterator")
def shuffle_alike(original: Any, epochs: Any) -> Any:
    strategy, adapter = epochs._distribute_strategy, epochs.data_adapter
    shuffles = isinstance(adapter, ArrayDataAdapter) and adapter._shuffle
    if workers.count(strategy) == 1 or not shuffles:
        return original(epochs)
    own, fresh = context()._seed, secrets.randbits(31)
    rows = workers.gathered(strategy, [fresh if own is None else own, fresh])
    if len({seed for seed, _ in rows}) == 1:
        return original(epochs)
    context()._seed = rows[0][1]  # `set_seed` would also restart the program's own draws.
    try:
        return strategy.experimental_distribute_dataset(adapter.get_tf_dataset())
    finally:
        context()._seed = own


@FIX.around(TFEpochIterator, "__init__")
def in_a_common_order(
    original: Any, epochs: Any, distribute_strategy: Any = None, *args: Any, **kwargs: Any
) -> None:
    is_shared = distribute_strategy is not None and workers.count(distribute_strategy) > 1
    if is_shared and isinstance(kwargs.get("x"), keras.utils.PyDataset):
        seed = workers.gathered(distribute_strategy, [random.getrandbits(31)])[0][0]
        dataset = _InCommonOrder(kwargs["x"], seed, shuffles=bool(kwargs.get("shuffle")))
        kwargs |= {"x": dataset, "shuffle": False}
    original(epochs, distribute_strategy, *args, **kwargs)


class _InCommonOrder(keras.utils.PyDataset):  # type: ignore[misc]
    """A PyDataset whose batches, and whose own shuffle between epochs, follow from one seed."""

    def __init__(self, dataset: Any, seed: int, *, shuffles: bool) -> None:
        super().__init__(dataset.workers, dataset.use_multiprocessing, dataset.max_queue_size)
        self._dataset, self._chance, self._shuffles = dataset, random.Random(seed), shuffles
        self._order: list[int] = []

    @property
    def num_batches(self) -> Any:
        return self._dataset.num_batches

    def __getitem__(self, index: int) -> Any:
        return self._dataset[self._order[index] if index < len(self._order) else index]

    def on_epoch_begin(self) -> None:
        self._with_a_common_seed(self._dataset.on_epoch_begin)
        if self._shuffles and self.num_batches is not None:
            self._order = self._chance.sample(range(self.num_batches), self.num_batches)

    def on_epoch_end(self) -> None:
        self._with_a_common_seed(self._dataset.on_epoch_end)

    def _with_a_common_seed(self, hook: Callable[[], None]) -> None:
        """Afterwards, each worker's own random numbers go on as if nothing had been drawn."""
        states, seed = (random.getstate(), np.random.get_state()), self._chance.getrandbits(31)
        random.seed(seed)
        np.random.seed(seed)
        try:
            hook()
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
