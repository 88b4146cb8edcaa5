"""The all-reduce of arrays of which each rank has only some rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from distcheck.reference.collectives import arguments
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.arithmetic import arithmetic
from distcheck.reference.collectives.operations import all_gather
from distcheck.reference.collectives.schedule import Schedule


class Sparse(NamedTuple):
    """`rows[i]` is added to row `indices[i]` of an array of zeros."""

    indices: Array
    rows: Array


def sparse_all_reduce(
    values: Sequence[tuple[ArrayLike, ArrayLike]],
    op: str = "sum",
    *,
    algorithm: str | Schedule = "auto",
) -> list[Sparse]:
    """Gives every rank the `sum` or `mean` of one (indices, rows) pair per rank.

    Indices may repeat. Those of a result are int64, sorted and distinct. The rows are all-gathered
    and then added up on each rank, so no dense array is ever made.
    """
    parts = [checked(value, op, rank) for rank, value in enumerate(values)]
    rows = all_gather([part.rows for part in parts], algorithm=algorithm)
    indices = all_gather([part.indices for part in parts], algorithm=algorithm)
    return [merge(Sparse(*pair), op, len(parts)) for pair in zip(indices, rows, strict=True)]


def checked(value: tuple[ArrayLike, ArrayLike], op: str, rank: int) -> Sparse:
    arguments.choice("sparse op", op, ("sum", "mean"))
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"rank {rank} must give a pair of indices and rows")
    indices, rows = map(np.asarray, value)
    arithmetic(op, rows.dtype)
    if indices.ndim != 1 or indices.shape != rows.shape[:1]:
        raise ValueError(
            f"rank {rank} needs one index for each row, but its indices have shape "
            f"{indices.shape} and its rows {rows.shape}"
        )
    if indices.size and (indices.dtype.kind not in "iu" or indices.astype("int64").min() < 0):
        raise ValueError(f"the indices of rank {rank} must be whole numbers from 0 to 2**63 - 1")
    return Sparse(indices.astype("int64"), rows)


def merge(everyones: Sparse, op: str, ranks: int) -> Sparse:
    """Adds up the rows that have the same index, in the order in which they stand."""
    how = arithmetic(op, everyones.rows.dtype)
    indices, places = np.unique(everyones.indices, return_inverse=True)
    totals = np.zeros((len(indices), *everyones.rows.shape[1:]), how.wide)
    with np.errstate(all="ignore"):
        np.add.at(totals, places, everyones.rows.astype(how.wide))
        return Sparse(indices, (totals / ranks if how.is_mean else totals).astype(how.result))
