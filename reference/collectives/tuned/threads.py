"""The threads of the tuned path."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")

BYTES_PER_THREAD = 2 << 20
"""A thread repays being woken when it gets this much input."""
MOST_THREADS = 8


def count_for(size: int) -> int:
    """How many share `size` bytes of input. DISTCHECK_THREADS stands in for the cores."""
    if size < 2 * BYTES_PER_THREAD:
        return 1
    if setting := os.environ.get("DISTCHECK_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"DISTCHECK_THREADS must be a positive whole number, not {setting!r}")
        return min(int(setting), size // BYTES_PER_THREAD)
    return min(cores(), MOST_THREADS, size // BYTES_PER_THREAD)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share_out(work: Callable[[T], None], items: Iterable[T], count: int) -> None:
    """This thread is one of `count`. Each takes the next item, so a busy core holds nobody up."""
    pending = iter(items)

    def take() -> None:
        for item in pending:
            work(item)

    helpers = [_pool(os.getpid()).submit(take) for _ in range(count - 1)]
    try:
        take()
    finally:
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """It starts threads as they are needed, and keeps them. They do not survive a fork."""
    return ThreadPoolExecutor(64, "distcheck")
