"""How a process sees to it that none of its descendants outlives it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterable

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SWEEPS = 5  # A descendant can start another while it is being ended.


def adopt_orphans() -> None:
    """They then come to this process, also from a session of their own."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def become_one() -> None:
    """Is called by a new child. It gets a group of its own, and dies with its parent."""
    os.setsid()
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def end_all(children: Iterable[int]) -> None:
    for sweep in range(_SWEEPS):
        found = psutil.Process().children(recursive=True)
        for pid in () if sweep else children:
            kill_with_its_group(pid)
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(found, timeout=1)


def kill_with_its_group(pid: int) -> None:
    for kill in os.killpg, os.kill:  # It may have no group of its own yet.
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)
