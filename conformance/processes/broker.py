"""Puts a process under a *broker*: a parent that allows, refuses or emulates its system calls.

The broker is the parent because Ubuntu lets only an ancestor read a process's memory. Other
processes can treat the broker as if it were its child: it forwards signals, and exits as the child
does.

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

from distcheck.conformance.processes.descendants import become_subreaper, die_with_parent
from distcheck.conformance.processes.seccomp import SuspendedCall, intercept, wake_on_same_core

Decide = Callable[[SuspendedCall], int | None]
"""Returns the call's result, or None to let it proceed. An OSError becomes the call's error."""

CRASH_CODE = 113
"""The exit code of a broker that has crashed, as opposed to passing on its child's exit code."""
_FORWARDED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


@functools.cache
def why_impossible() -> str:
    """Returns the reason why this system cannot run a broker, or an empty string if it can."""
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


def fork_under_broker(install_filter: Callable[[], int], decide: Decide) -> None:
    """Forks. The parent becomes the broker, and this function returns only in the child.

    The child calls `install_filter`, which returns a seccomp listener. The broker calls `decide`
    for each system call that the filter suspends.
    """
    ours, theirs = socket.socketpair()
    become_subreaper()
    if child := os.fork():
        theirs.close()
        _run_broker(child, ours, decide)
    ours.close()
    die_with_parent()
    # The filter could suspend the very call that sends its listener to the broker. So that call is
    # made by a thread that started before the filter, to which the filter does not apply.
    with theirs, ThreadPoolExecutor(1) as unfiltered:
        unfiltered.submit(lambda: None).result()  # This starts the thread.
        listener = install_filter()
        unfiltered.submit(socket.send_fds, theirs, [b"\n"], [listener]).result()
    os.close(listener)


def _run_broker(child: int, connection: socket.socket, decide: Decide) -> NoReturn:
    try:
        for number in _FORWARDED_SIGNALS:
            signal.signal(number, lambda number, _: os.kill(child, number))
        _, (listener,), *_ = socket.recv_fds(connection, 1, 1)
        wake_on_same_core(listener)
        threading.Thread(target=_exit_like, args=(child,), daemon=True).start()
        while True:
            with contextlib.suppress(InterruptedError, FileNotFoundError):
                _handle(SuspendedCall(listener), decide)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(CRASH_CODE)


def _handle(call: SuspendedCall, decide: Decide) -> None:
    try:
        result = decide(call)
    except OSError as error:
        call.fail(error.errno or errno.EIO)
        return
    if result is None:
        call.proceed()
    else:
        call.succeed(result)


def _exit_like(child: int) -> NoReturn:
    """Waits for `child` to end, and then ends this process with the same signal or exit code."""
    ended = status = 0
    while ended != child:  # The others are orphans that this process has adopted.
        ended, status = os.wait()
    if os.WIFSIGNALED(status):
        ctypes.CDLL(None).signal(
            os.WTERMSIG(status), None
        )  # `signal.signal` needs the main thread.
        signal.raise_signal(os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
