"""`tf.data`: datasets as restartable Python iterators."""

from __future__ import annotations

import builtins
import functools
import itertools
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distcheck.reference.tensor import nest
from distcheck.reference.tensor.core import Tensor, convert_to_tensor
from distcheck.reference.tensor.errors import InvalidArgumentError, OutOfRangeError


@dataclass(frozen=True)
class TensorSpec:
    """A dtype and a shape, in which None stands for any size."""

    dims: tuple[int | None, ...]
    dtype: np.dtype[Any]

    def is_compatible_with(self, tensor: Tensor) -> bool:
        shape = tensor.array.shape
        return (tensor.dtype, len(shape)) == (self.dtype, len(self.dims)) and all(
            dim in (None, size) for dim, size in zip(self.dims, shape, strict=True)
        )


@dataclass(frozen=True)
class Optional:
    element: Any

    def has_value(self) -> Tensor:
        return convert_to_tensor(self.element is not None)

    def get_value(self) -> Any:
        if self.element is None:
            raise InvalidArgumentError("the optional has no value")
        return self.element


class Iterator:
    def __init__(self, dataset: Elements) -> None:
        self.element_spec = dataset.element_spec
        self._start = dataset.start
        self._elements = dataset.start()

    def __iter__(self) -> Iterator:
        return self

    def __next__(self) -> Any:
        return next(self._elements)

    def get_next_as_optional(self) -> Optional:
        return Optional(next(self, None))

    def get_next(self) -> Any:
        for element in self:
            return element
        raise OutOfRangeError("end of the data")

    @property
    def initializer(self) -> list[Any]:
        """Starts again. As in eager TensorFlow, asking for the operation performs it."""
        self._elements = self._start()
        return []


@dataclass(frozen=True)
class Elements:
    """What datasets and distributed datasets share: any number of independent passes."""

    start: Callable[[], typing.Iterator[Any]]
    element_spec: Any

    def __iter__(self) -> Iterator:
        return Iterator(self)

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any]) -> Any:
        return functools.reduce(reduce_func, self, initial_state)


class Dataset(Elements):
    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset:
        columns = _convert(tensors)
        rows = len(nest.flatten(columns)[0].array)
        return Dataset(
            lambda: (take_rows(columns, row) for row in builtins.range(rows)),
            nest.map_structure(lambda x: TensorSpec(x.array.shape[1:], x.dtype), columns),
        )

    @staticmethod
    def range(stop: int) -> Dataset:
        return Dataset.from_tensor_slices(np.arange(stop, dtype="int64"))

    def batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        def batches(elements: typing.Iterator[Any]) -> Iterable[Any]:
            while rows := list(itertools.islice(elements, batch_size)):
                if len(rows) == batch_size or not drop_remainder:
                    yield nest.map_structure(_stack, *rows)

        size = batch_size if drop_remainder else None
        spec = nest.map_structure(lambda s: TensorSpec((size, *s.dims), s.dtype), self.element_spec)
        return self._then(batches, spec)

    def repeat(self, count: int | None = None) -> Dataset:
        def passes(_: typing.Iterator[Any]) -> Iterable[Any]:
            for _pass in itertools.islice(itertools.count(), count):
                yield from self

        return self._then(passes, self.element_spec)

    def shard(self, num_shards: int, index: int) -> Dataset:
        return self._then(
            lambda elements: itertools.islice(elements, index, None, num_shards), self.element_spec
        )

    def _then(self, stage: Callable[[typing.Iterator[Any]], Iterable[Any]], spec: Any) -> Dataset:
        return Dataset(lambda: iter(stage(self.start())), spec)


def take_rows(element: Any, rows: int | slice) -> Any:
    return nest.map_structure(lambda column: column[rows], element)


def _stack(*rows: Tensor) -> Tensor:
    return Tensor(np.stack([row.array for row in rows]))


def _convert(tensors: Any) -> Any:
    """Converts the leaves of tuples and dicts. In a dataset, a list is a tensor."""
    if isinstance(tensors, dict):
        return {key: _convert(value) for key, value in tensors.items()}
    if isinstance(tensors, tuple):
        return getattr(tensors, "_make", tuple)(map(_convert, tensors))
    return convert_to_tensor(tensors)
