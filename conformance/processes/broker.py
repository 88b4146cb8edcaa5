"""Puts a process under a *broker*: a parent that decides on some of its system calls.

The broker is the parent because Ubuntu lets only an ancestor read a process's memory. To everyone
else it stands in for its child: it passes signals on, and ends in the way that the child ends.

Repro scripts quote from this module, so it uses only the standard library.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from distcheck.conformance.processes.seccomp import SuspendedCall, intercept, speed_up

Decide = Callable[[SuspendedCall], int | None]
"""Returns the call's result, or None to let it proceed. An OSError becomes the call's error."""

FAULT = 113
"""The exit code of a broker that has failed by a fault of its own."""
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


@functools.cache
def why_impossible() -> str:
    """Says why no process can have a broker on this system, or nothing if one can."""
    ours, theirs = socket.socketpair()
    marker = ctypes.create_string_buffer(b"readable")
    if (child := os.fork()) == 0:
        try:
            ours.close()
            intercept([])
            theirs.send(b"\n")
        except OSError as error:
            theirs.send(f"seccomp notifications are not available ({error.strerror})".encode())
        finally:
            with contextlib.suppress(OSError):
                theirs.recv(1)
            os._exit(0)
    theirs.close()
    try:
        if reason := ours.recv(1000).decode().strip():
            return reason
        with open(f"/proc/{child}/mem", "r+b", buffering=0) as memory:
            os.pread(memory.fileno(), 1, ctypes.addressof(marker))
        return ""
    except OSError:
        return "a process may not read its child's memory (see kernel.yama.ptrace_scope)"
    finally:
        ours.close()
        os.waitpid(child, 0)


def split_off(install_filter: Callable[[], int], decide: Decide) -> None:
    """Forks, and returns only in the child, which has then called `install_filter`."""
    ours, theirs = socket.socketpair()
    _control(_PR_SET_CHILD_SUBREAPER, 1)
    if child := os.fork():
        theirs.close()
        _be_the_broker(child, ours, decide)
    ours.close()
    _control(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # The filter may suspend the very call that sends its listener, but not in an older thread.
    with theirs, ThreadPoolExecutor(1) as unfiltered:
        unfiltered.submit(lambda: None).result()  # This starts the thread.
        listener = install_filter()
        unfiltered.submit(socket.send_fds, theirs, [b"\n"], [listener]).result()
    os.close(listener)


def _control(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _be_the_broker(child: int, connection: socket.socket, decide: Decide) -> NoReturn:
    try:
        for number in _PASSED_ON:
            signal.signal(number, lambda number, _: os.kill(child, number))
        _, (listener,), *_ = socket.recv_fds(connection, 1, 1)
        speed_up(listener)
        threading.Thread(target=_end_with, args=(child,), daemon=True).start()
        while True:
            with contextlib.suppress(InterruptedError, FileNotFoundError):
                _attend(SuspendedCall(listener), decide)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(FAULT)


def _attend(call: SuspendedCall, decide: Decide) -> None:
    try:
        result = decide(call)
    except OSError as error:
        call.fail(error.errno or errno.EIO)
        return
    if result is None:
        call.proceed()
    else:
        call.succeed(result)


def _end_with(child: int) -> NoReturn:
    ended = status = 0
    while ended != child:  # The others are orphans that have come to this process.
        ended, status = os.wait()
    if os.WIFSIGNALED(status):
        ctypes.CDLL(None).signal(os.WTERMSIG(status), None)  # Python's works in one thread only.
        signal.raise_signal(os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
