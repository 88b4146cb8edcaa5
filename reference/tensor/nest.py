"""`tf.nest`: lists, tuples and dicts of leaves. Dicts are walked in the order of their keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def is_nested(structure: Any) -> bool:
    return isinstance(structure, list | tuple | dict)


def map_structure(fn: Callable[..., Any], *structures: Any) -> Any:
    """Calls `fn` on corresponding leaves, and returns the results in the first one's form."""
    first = structures[0]
    if isinstance(first, dict):
        mapped = {key: map_structure(fn, *(s[key] for s in structures)) for key in sorted(first)}
        return type(first)((key, mapped[key]) for key in first)
    if isinstance(first, list | tuple):
        items = [map_structure(fn, *group) for group in zip(*structures, strict=True)]
        return getattr(first, "_make", type(first))(items)
    return fn(*structures)


def flatten(structure: Any) -> list[Any]:
    leaves: list[Any] = []
    map_structure(leaves.append, structure)
    return leaves


def pack_sequence_as(structure: Any, leaves: Iterable[Any]) -> Any:
    remaining = iter(leaves)
    return map_structure(lambda _: next(remaining), structure)
