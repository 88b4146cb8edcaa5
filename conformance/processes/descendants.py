"""Makes sure that no descendant of a process outlives that process."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterable

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SWEEPS = 5  # A descendant can start another while it is being killed.


def become_subreaper() -> None:
    """Makes this process the parent of its orphaned descendants, even those in another session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """Has the kernel kill this process when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def start_session_tied_to_parent() -> None:
    """Gives a new child its own session and process group, and has it die with its parent."""
    os.setsid()
    die_with_parent()


def kill_all(children: Iterable[int]) -> None:
    """Kills these children with their process groups, and then every other descendant."""
    for sweep in range(_SWEEPS):
        found = psutil.Process().children(recursive=True)
        if sweep == 0:
            for pid in children:
                kill_with_its_group(pid)
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(found, timeout=1)


def kill_with_its_group(pid: int) -> None:
    """Kills a process, and the process group that it leads."""
    for kill in os.killpg, os.kill:  # The process may have no group of its own yet.
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))
