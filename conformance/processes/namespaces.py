"""Linux namespaces, which give a process mounts or a network of its own. They need no root."""

from __future__ import annotations

import ctypes
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Callable
from pathlib import Path

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def works(enter: Callable[[], None]) -> bool:
    """Returns whether `enter` succeeds, by trying it in a child process.

    Some systems grant a namespace but no rights in it, and a process cannot leave one again.
    """
    if sys.platform != "linux":
        return False
    if (pid := os.fork()) == 0:
        try:
            enter()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def unshare(*, mounts: bool = False, network: bool = False) -> None:
    """Moves this process, which must have a single thread, into new namespaces.

    A new network namespace has a loopback interface and no other.
    """
    flags, user, group = 0, os.geteuid(), os.getegid()
    if mounts:
        flags |= _NEW_MOUNTS
    if network:
        flags |= _NEW_NETWORK
    try:
        call("unshare", flags)
    except OSError:
        call("unshare", flags | _NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    if network:
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def call(function: str, *args: object) -> None:
    """Calls a function of the C library, and raises OSError unless it returns 0."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*args) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
