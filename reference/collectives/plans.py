"""How each collective turns arrays into a schedule's chunks, and chunks into results.

Making a plan checks the arguments and reads no element. A rank cuts only its own array and joins
only its own result, so one plan serves in one process and across several.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from distcheck.reference.collectives import algorithms, arguments
from distcheck.reference.collectives.arguments import Array, DType, Shape
from distcheck.reference.collectives.arithmetic import arithmetic
from distcheck.reference.collectives.derive import Pair
from distcheck.reference.collectives.schedule import Schedule
from distcheck.reference.collectives.verifier import verify

Chunks = dict[int, Array]


class Plan(ABC):
    collective: str
    root = 0
    pairs: tuple[Pair, ...] = ()
    combine: np.ufunc | None = None

    def __init__(self, inputs: list[Array]) -> None:
        self.inputs = inputs
        self.ranks = len(inputs)
        self.dtype: DType = inputs[0].dtype
        self.shapes: list[Shape] = [inputs[0].shape] * self.ranks
        """With `dtype`, those of the results."""

    def schedule(self, algorithm: str | Schedule) -> Schedule:
        """Returns the schedule of a named algorithm, or the caller's own once it is proven."""
        if not isinstance(algorithm, Schedule):
            return algorithms.schedule_for(
                algorithm, self.ranks, self.collective, root=self.root, pairs=self.pairs
            )
        if algorithm.ranks != self.ranks:
            raise ValueError(f"the schedule is for {algorithm.ranks} ranks, not {self.ranks}")
        verify(algorithm, self.collective, root=self.root, pairs=self.pairs)
        return algorithm

    @abstractmethod
    def cut(self, rank: int, chunks: int) -> Chunks:
        """Returns what `rank` starts with, in a schedule of that many chunks."""

    @abstractmethod
    def join(self, rank: int, held: Chunks, out: Array) -> None:
        """Writes the result of `rank`, from what it ends with."""


class AllReduce(Plan):
    collective = "all_reduce"

    def __init__(self, values: Sequence[ArrayLike], op: str = "sum") -> None:
        super().__init__(arguments.arrays(values))
        self.op = op
        self.how = arithmetic(op, self.dtype)
        self.dtype, self.combine = self.how.result, self.how.combine

    def cut(self, rank: int, chunks: int) -> Chunks:
        return _cut_flat(self.inputs[rank].astype(self.how.partial, copy=False), chunks)

    def join(self, rank: int, held: Chunks, out: Array) -> None:
        self._finish(_join_flat(held, out.shape), out)

    def _finish(self, total: Array, out: Array) -> None:
        out[...] = (
            np.divide(total, self.ranks, dtype=total.dtype.type) if self.how.is_mean else total
        )


class Reduce(AllReduce):
    collective = "reduce"

    def __init__(self, values: Sequence[ArrayLike], op: str = "sum", root: int = 0) -> None:
        super().__init__(values, op)
        self.root = arguments.rank("root", root, self.ranks)

    def join(self, rank: int, held: Chunks, out: Array) -> None:
        if rank == self.root:
            super().join(rank, held, out)
        else:
            out[...] = self.inputs[rank]


class ReduceScatter(AllReduce):
    collective = "reduce_scatter"

    def __init__(self, values: Sequence[ArrayLike], op: str = "sum", axis: int = 0) -> None:
        super().__init__(values, op)
        self.axis = arguments.axis(axis, self.inputs[0].shape)
        self.shapes = [part.shape for part in self.split(self.inputs[0])]

    def cut(self, rank: int, chunks: int) -> Chunks:
        return dict(enumerate(self.split(self.inputs[rank].astype(self.how.partial, copy=False))))

    def join(self, rank: int, held: Chunks, out: Array) -> None:
        self._finish(held[rank], out)

    def split(self, array: Array) -> list[Array]:
        return np.array_split(array, self.ranks, self.axis)


class Broadcast(Plan):
    collective = "broadcast"

    def __init__(self, values: Sequence[ArrayLike], root: int = 0) -> None:
        super().__init__(arguments.arrays(values))
        self.root = arguments.rank("root", root, self.ranks)

    def cut(self, rank: int, chunks: int) -> Chunks:
        return _cut_flat(self.inputs[rank], chunks)

    def join(self, rank: int, held: Chunks, out: Array) -> None:
        out[...] = _join_flat(held, out.shape)


class AllGather(Plan):
    collective = "all_gather"

    def __init__(self, values: Sequence[ArrayLike], axis: int = 0) -> None:
        super().__init__(arguments.arrays(values, same_shape=False))
        shapes = [array.shape for array in self.inputs]
        arguments.require_equal("number of axes", [len(shape) for shape in shapes])
        self.axis = axis = arguments.axis(axis, shapes[0])
        arguments.require_equal("shape off the axis", [s[:axis] + s[axis + 1 :] for s in shapes])
        self.shapes = [_resized(shapes[0], axis, sum(s[axis] for s in shapes))] * self.ranks

    def cut(self, rank: int, chunks: int) -> Chunks:
        return {rank: self.inputs[rank]}

    def join(self, rank: int, held: Chunks, out: Array) -> None:
        np.concatenate([held[source] for source in range(self.ranks)], self.axis, out=out)


class AllToAll(Plan):
    collective = "all_to_all"

    def __init__(
        self, values: Sequence[ArrayLike], split_axis: int = 0, concat_axis: int = 0
    ) -> None:
        super().__init__(arguments.arrays(values))
        self.split_axis = arguments.axis(split_axis, self.inputs[0].shape)
        self.concat_axis = axis = arguments.axis(concat_axis, self.inputs[0].shape)
        parts = self.split(self.inputs[0])
        self.shapes = [_resized(p.shape, axis, p.shape[axis] * self.ranks) for p in parts]

    def cut(self, rank: int, chunks: int) -> Chunks:
        return dict(enumerate(self.split(self.inputs[rank]), rank * self.ranks))

    def join(self, rank: int, held: Chunks, out: Array) -> None:
        parts = [held[source * self.ranks + rank] for source in range(self.ranks)]
        np.concatenate(parts, self.concat_axis, out=out)

    def split(self, array: Array) -> list[Array]:
        return np.array_split(array, self.ranks, self.split_axis)


class Permute(Plan):
    collective = "permute"

    def __init__(self, values: Sequence[ArrayLike], pairs: Iterable[Pair]) -> None:
        super().__init__(arguments.arrays(values))
        self.pairs = arguments.pairs(pairs, self.ranks)
        self._chunk_for = {target: chunk for chunk, (_, target) in enumerate(self.pairs)}

    def cut(self, rank: int, chunks: int) -> Chunks:
        return {c: self.inputs[rank] for c, (source, _) in enumerate(self.pairs) if source == rank}

    def join(self, rank: int, held: Chunks, out: Array) -> None:
        chunk = self._chunk_for.get(rank)
        out[...] = np.zeros((), self.dtype) if chunk is None else held[chunk]


def _cut_flat(array: Array, chunks: int) -> Chunks:
    return dict(enumerate(np.array_split(array.ravel(), chunks)))


def _join_flat(held: Chunks, shape: Shape) -> Array:
    return np.concatenate([held[chunk] for chunk in range(len(held))]).reshape(shape)


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
