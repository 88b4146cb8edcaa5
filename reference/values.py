"""Distributed values: one part for each local replica."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from distcheck.reference.tensor import nest
from distcheck.reference.tensor.core import Operand, Tensor, convert_to_tensor


class DistributedValues:
    def __init__(self, values: Iterable[Any]) -> None:
        self.values = tuple(values)


class PerReplica(DistributedValues):
    """Parts that may differ."""


class Mirrored(DistributedValues, Operand):
    """Parts that are equal, so that any of them can stand for the whole."""

    def value(self) -> Tensor:
        return convert_to_tensor(self.values[0])


def select(index: int, structure: Any) -> Any:
    """Returns what local replica `index` sees of `structure`. Variables stay whole."""
    return nest.map_structure(
        lambda leaf: leaf.values[index] if isinstance(leaf, PerReplica | Mirrored) else leaf,
        structure,
    )


def regroup(structures: Sequence[Any]) -> Any:
    """Merges one structure per replica into one. A leaf that all of them share stays as it is."""
    return nest.map_structure(
        lambda *parts: parts[0] if all(p is parts[0] for p in parts) else PerReplica(parts),
        *structures,
    )
