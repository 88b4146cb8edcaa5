"""The tuned all-reduce across processes: the ranks of one node meet in a shared-memory window.

Each rank has a slot there. What it puts in, the others may read after a barrier. A small array is
read whole by all. A large one goes through in blocks, of which each rank reduces one share, so that
no element passes between two cores more often than it must. An element is always reduced in rank
order, as in `blocks`.

No barrier says that the readers are done. So there are two sets of slots, which take turns. Two
ranks do better with one: each writes where it was itself the only reader, which is in its cache.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from distcheck.reference.collectives.arguments import Array, DType
from distcheck.reference.collectives.arithmetic import Arithmetic
from distcheck.reference.collectives.tuned import blocks

BLOCK_BYTES = 1 << 19
"""Smaller blocks take more barriers, and larger ones leave a core's own cache."""
SMALL_BYTES = 1 << 16
"""An array is small if those of the other ranks have at most this many bytes together."""


class _Block(NamedTuple):
    """This rank's views of the slots, for one block."""

    offers: list[tuple[slice, Array]]
    """The stretches that others reduce, and where it puts them."""
    own: slice
    operands: list[Array]
    total: Array
    totals: list[tuple[slice, Array]]
    """The others' shares, and where they leave their totals."""


class Node:
    """The ranks of `comm` that share memory with this one. All of them make it together."""

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self.comm = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.rank, self.size = self.comm.rank, self.comm.size
        self.is_all = self.size == comm.size
        self.leaders = comm.Split(MPI.UNDEFINED if self.rank else 0)
        """The first rank of each node. For the others it is null."""
        size = 2 * self.size * (SMALL_BYTES + BLOCK_BYTES)
        own = 0 if self.rank else size + blocks.LINE_BYTES
        self._window = MPI.Win.Allocate_shared(own, comm=self.comm)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        self._sync = self._window.Sync  # A memory barrier, for both sides of any other.
        memory = np.frombuffer(self._window.Shared_query(0)[0], np.uint8)
        start = self.comm.bcast(-memory.ctypes.data % blocks.LINE_BYTES)
        slots = memory[start : start + size].reshape(2, self.size, -1)
        small, large = np.split(slots, [SMALL_BYTES], axis=2)
        self._small = [small[0], small[0, ::-1] if self.size == 2 else small[1]]
        self._large = [large[0], large[0] if self.size == 2 else large[1]]
        self._small_turn = self._large_turn = 0
        self._most_small = SMALL_BYTES // max(self.size - 1, 1)
        self._slots = functools.lru_cache(256)(self._make_slots)
        self._blocks = functools.lru_cache(256)(self._make_block)

    def free(self) -> None:
        self._window.Unlock_all()
        for handle in filter(None, [self._window, self.leaders, self.comm]):
            handle.Free()

    def offer(self, flat: Array, dtype: DType) -> list[Array] | None:
        """If it is small, puts it in this rank's slot, and returns the arrays of all ranks."""
        if len(flat) * dtype.itemsize > self._most_small:
            return None
        arrays = self._slots(self._small_turn, dtype, len(flat)).copy()
        arrays[self.rank][...] = flat
        arrays[self.rank] = flat
        self._sync()
        return arrays

    def reduce(self, flat: Array, out: Array, how: Arithmetic, offered: list[Array] | None) -> None:
        """With `offered`, all ranks have offered their arrays, and have met since."""
        if not offered and (offered := self.offer(flat, out.dtype)):
            self.comm.Barrier()
        if offered or self.size == 1:
            self._sync()
            self._small_turn ^= 1
            blocks.reduce_block(out, offered or [flat], how)
            return
        length = BLOCK_BYTES // out.itemsize
        for start in range(0, len(flat), length):
            self._reduce_block(flat[start : start + length], out[start : start + length], how)

    def _reduce_block(self, mine: Array, out: Array, how: Arithmetic) -> None:
        block = self._blocks(self._large_turn, out.dtype, len(mine))
        self._large_turn ^= 1
        for stretch, slot in block.offers:
            slot[...] = mine[stretch]
        operands = block.operands.copy()
        operands[self.rank] = mine[block.own]
        self._meet()
        blocks.reduce_block(block.total, operands, how)
        out[block.own] = block.total
        self._meet()
        for share, total in block.totals:
            out[share] = total

    def _meet(self) -> None:
        self._sync()
        self.comm.Barrier()
        self._sync()

    def _make_slots(self, turn: int, dtype: DType, length: int) -> list[Array]:
        return [slot.view(dtype)[:length] for slot in self._small[turn]]

    def _make_block(self, turn: int, dtype: DType, length: int) -> _Block:
        """A total replaces its first operand from another rank, which is in that core's cache."""
        slots, n = [slot.view(dtype)[:length] for slot in self._large[turn]], self.size
        shares = [slice(length * rank // n, length * (rank + 1) // n) for rank in range(n)]
        totals = [(share, slots[rank == 0][share]) for rank, share in enumerate(shares)]
        own, total = totals.pop(self.rank)
        stretches = [s for s in (slice(0, own.start), slice(own.stop, length)) if s.start < s.stop]
        offers = [(stretch, slots[self.rank][stretch]) for stretch in stretches]
        return _Block(offers, own, [slot[own] for slot in slots], total, totals)
