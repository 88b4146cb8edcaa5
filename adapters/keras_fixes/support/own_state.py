"""What each replica keeps for itself during one call of `strategy.run`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from distcheck.adapters.keras_fixes.support.replicas import in_a_shared_step, is_a_thread


class _Own(threading.local):
    """A replica is a thread, which lasts for that one call."""

    def __init__(self) -> None:
        self.losses: dict[int, list[Any]] = {}
        """What it has passed to `add_loss`, by the layer's id."""
        self.stored: dict[tuple[int, str], tuple[Any, Any]] = {}
        """What it has stored on layers, by a layer's id and the attribute: that layer, and it."""
        self.recipes: dict[int, tuple[Any, Callable[[], Any]]] = {}
        """By the id of an added loss: that loss, and how to get what one replica would add."""
        self.seeds: list[Any] = []
        """The random seeds that differ from the other replicas'."""


OWN = _Own()


def has_own_state() -> bool:
    """Replicas that are no threads, as on a TPU, never see what another has left on a layer."""
    return in_a_shared_step() and is_a_thread()
