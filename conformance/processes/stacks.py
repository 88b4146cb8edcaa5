"""A child's Python stacks: those of its crash, or those that it has when it is asked."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path


def offer(folder: str, pid: int) -> None:
    """Is called by the child, with the id by which the controller knows it."""
    descriptor = os.open(f"{folder}/stacks-{pid}", os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(descriptor)
    faulthandler.register(signal.SIGUSR1, descriptor)


def read(folder: str | Path, pid: int, *, ask: bool) -> str:
    path = Path(folder, f"stacks-{pid}")
    sizes = [0]

    def are_written() -> bool:
        sizes.append(path.stat().st_size)
        return sizes[-1] == sizes[-2] > 0

    with contextlib.suppress(OSError):
        if ask:
            os.kill(pid, signal.SIGUSR1)
            briefly(are_written, pause=0.05)
    text = path.read_text(errors="replace") if path.exists() else ""
    return text.partition("\nExtension modules:")[0]


def is_collecting(stacks: str) -> bool:
    """Whether a process was in Python's garbage collector. faulthandler has a line for that."""
    return "  Garbage-collecting" in stacks.splitlines()


def briefly(is_over: Callable[[], bool], pause: float = 0.02) -> None:
    """Waits until something is over, but for two seconds at most."""
    for _ in range(round(2 / pause)):
        if is_over():
            return
        time.sleep(pause)
