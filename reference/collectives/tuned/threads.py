"""The threads of the tuned path."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")

BYTES_PER_THREAD = 4 << 20
"""A thread repays being woken when it gets this much input."""
MOST_THREADS = 8


def count_for(size: int) -> int:
    """How many threads share `size` bytes of input."""
    if size < 2 * BYTES_PER_THREAD:
        return 1
    return min(available(), size // BYTES_PER_THREAD)


def available() -> int:
    """The most threads that a call may use. DISTCHECK_THREADS stands in for the cores."""
    if setting := os.environ.get("DISTCHECK_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"DISTCHECK_THREADS must be a positive whole number, not {setting!r}")
        return int(setting)
    return min(cores(), MOST_THREADS)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share_out(work: Callable[[T], None], items: Iterable[T], count: int) -> None:
    """This thread is one of `count`. Each takes the next item, so a busy core holds nobody up."""
    pending = iter(items)
    errors: list[BaseException] = []

    def take(busy: threading.Lock) -> None:
        with busy:
            try:
                for item in pending:
                    work(item)
            except BaseException as error:
                errors.append(error)
                list(pending)  # The other threads find nothing more to do.

    locks = [threading.Lock() for _ in range(count)]
    for number in range(1, count):
        _helper(os.getpid(), number).put(functools.partial(take, locks[number]))
    take(locks[0])
    for busy in locks:
        with busy:  # This waits for a helper at work, and not for one that has yet to wake.
            pass
    if errors:
        raise errors[0]


@functools.cache
def _helper(process: int, number: int) -> SimpleQueue[Callable[[], None]]:
    """Starts a thread, once in each process, and returns the queue of its jobs.

    The futures of a ThreadPoolExecutor would add a third to an all-reduce of 2 MiB per rank.
    """
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    threading.Thread(target=serve, name=f"distcheck-{number}", daemon=True).start()
    return jobs
