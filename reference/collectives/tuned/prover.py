"""Proves a schedule a whole round at a time, which is what makes 1,024 ranks quick.

It can only say yes. Whatever it cannot show, the verifier decides send by send, and explains.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.goals import Goal, Proof
from distcheck.reference.collectives.schedule import Schedule, Table


def prove(schedule: Schedule, collective: str, goal: Goal) -> Proof | None:
    """Returns a proof if every round is a table, and the schedule is plainly right."""
    tables = [sends for sends in schedule.rounds if isinstance(sends, Table)]
    if not tables or len(tables) < len(schedule.rounds):
        return None
    ranks, chunks = int(schedule.ranks), int(schedule.chunks)
    for table in tables:
        for column, limit in (table.source, ranks), (table.target, ranks), (table.chunk, chunks):
            if column.size and not 0 <= column.min() <= column.max() < limit:
                return None
    if collective in ("all_to_all", "permute"):
        return _of_journeys(tables, ranks, chunks, goal)
    return _Cells(ranks, chunks, goal).prove(tables)


def _of_journeys(tables: Sequence[Table], ranks: int, chunks: int, goal: Goal) -> Proof | None:
    """Each chunk has one origin and one destination. It must be handed on along one path."""
    holder = np.empty(chunks, np.int32)
    for rank in range(ranks):
        holder[np.fromiter(goal.start(rank), np.intp)] = rank
    for table in tables:
        if table.reduce.any() or not np.array_equal(holder.take(table.chunk), table.source):
            return None
        holder[table.chunk] = table.target
    arrived = all((holder[list(goal.end(rank))] == rank).all() for rank in range(ranks))
    return Proof(depth=0, same_order=True) if arrived else None


class _Cells:
    """The fields of a symbol, each as an array with a cell for every chunk of every rank."""

    def __init__(self, ranks: int, chunks: int, goal: Goal) -> None:
        self._ranks, self._chunks, self._goal = ranks, chunks, goal
        self._present = np.zeros(ranks * chunks, object)
        self._depth = np.full(ranks * chunks, -1)  # A cell that holds nothing.
        self._tree = np.repeat(_hashed(np.arange(1, ranks + 1, dtype=np.uint64)), chunks)
        for rank in range(ranks):
            cells = rank * chunks + np.fromiter(goal.start(rank), np.intp)
            self._present[cells], self._depth[cells] = 1 << rank, 0

    def prove(self, tables: Sequence[Table]) -> Proof | None:
        return self._conclude() if all(map(self._step, tables)) else None

    def _step(self, table: Table) -> bool:
        sources = table.source.astype(np.intp) * self._chunks + table.chunk
        targets = table.target.astype(np.intp) * self._chunks + table.chunk
        present, depth, tree = self._present[sources], self._depth[sources], self._tree[sources]
        turns = list(_in_turn(targets))
        if (depth < 0).any() or (len(turns) > 1 and not table.reduce.all()):
            return False
        for turn in turns:
            cells, reduces = targets[turn], table.reduce[turn]
            sends, own = turn[reduces], cells[reduces]
            if (self._depth[own] < 0).any() or (present[sends] & self._present[own]).any():
                return False
            present[sends] |= self._present[own]
            depth[sends] = np.maximum(depth[sends], self._depth[own]) + 1
            tree[sends] = _hashed(tree[sends] + self._tree[own])
            self._present[cells] = present[turn]
            self._depth[cells], self._tree[cells] = depth[turn], tree[turn]
        return True

    def _conclude(self) -> Proof | None:
        depth, same_order = 0, True
        trees = np.zeros(self._chunks, np.uint64)
        for rank in range(self._ranks):
            due = self._goal.end(rank)
            chunks = np.fromiter(due, np.intp)
            cells = rank * self._chunks + chunks
            if self._present[cells].tolist() != list(due.values()):
                return None
            depth = max(depth, int(self._depth[cells].max(initial=0)))
            trees[chunks] = np.where(trees[chunks], trees[chunks], self._tree[cells])
            same_order &= np.array_equal(trees[chunks], self._tree[cells])
        return Proof(depth, same_order)


def _in_turn(targets: Array) -> Iterator[Array]:
    """Yields the sends that arrive first at their cell, then the second ones, and so on."""
    order = np.argsort(targets, kind="stable")
    starts = np.flatnonzero(np.diff(targets[order], prepend=-1))
    ends = np.append(starts[1:], len(order))
    while starts.size:
        yield order[starts]
        going_on = starts + 1 < ends
        starts, ends = starts[going_on] + 1, ends[going_on]


def _hashed(numbers: Array) -> Array:
    """Scrambles 64 bits, so that a sum of sums tells how it was bracketed."""
    for _ in range(3):
        numbers = (numbers ^ numbers >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return numbers
