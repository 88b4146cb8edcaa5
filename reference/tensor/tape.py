"""Reverse-mode gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from distcheck.reference.tensor import nest
from distcheck.reference.tensor.core import Array, Operation, Tensor, recording, to_array


class GradientTape:
    """Differentiates what was computed while it was open, by what it watches."""

    def __init__(self) -> None:
        self._watched: dict[int, Any] = {}

    def __enter__(self) -> GradientTape:
        recording.tapes += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        recording.tapes = tuple(tape for tape in recording.tapes if tape is not self)

    def watch(self, sources: Any) -> None:
        self._watched.update((id(source), source) for source in nest.flatten(sources))

    def watched_variables(self) -> tuple[Any, ...]:
        return tuple(item for item in self._watched.values() if not isinstance(item, Tensor))

    def gradient(self, target: Tensor, sources: Any) -> Any:
        found = _backpropagate(target, lambda operation: self in operation.tapes)
        return nest.map_structure(
            lambda source: found(source) if id(source) in self._watched else None, sources
        )


def gradients(target: Tensor, sources: list[Any]) -> list[Tensor | None]:
    """Differentiates everything that led to `target`, tape or no tape."""
    return list(map(_backpropagate(target, lambda operation: True), sources))


@contextmanager
def stop_recording() -> Iterator[None]:
    tapes, recording.tapes = recording.tapes, ()
    try:
        yield
    finally:
        recording.tapes = tapes


def _key(node: Any) -> Any:
    return getattr(node, "origin", None) or id(node)


def _backpropagate(
    target: Tensor, follow: Callable[[Operation], bool]
) -> Callable[[Any], Tensor | None]:
    totals: dict[Any, Array] = {_key(target): np.ones_like(target.array)}
    # Latest first: besides being a valid order, it is the same one on every replica, so their
    # collectives pair up on the way back.
    for operation in sorted(_history(target, follow), key=lambda op: op.time, reverse=True):
        upstream = [
            Tensor(np.asarray(totals.get((operation, index), np.zeros_like(output))))
            for index, output in enumerate(operation.outputs)
        ]
        with stop_recording():
            downstream = operation.pullback(*upstream)
        for node, gradient in zip(operation.inputs, map(to_array, downstream), strict=True):
            key = _key(node)
            totals[key] = totals[key] + gradient if key in totals else gradient
    return lambda node: Tensor(np.asarray(totals[_key(node)])) if _key(node) in totals else None


def _history(target: Tensor, follow: Callable[[Operation], bool]) -> set[Operation]:
    found: set[Operation] = set()
    pending = [target]
    while pending:
        origin = getattr(pending.pop(), "origin", None)
        if origin and origin[0] not in found and follow(origin[0]):
            found.add(origin[0])
            pending += origin[0].inputs
    return found
