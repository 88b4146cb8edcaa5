"""Refuses writes through a read-only mount namespace, on Linux 5.12 or later without Landlock."""

from __future__ import annotations

import ctypes
import os
import struct

from distcheck.conformance.processes import namespaces
from distcheck.conformance.processes.seccomp import system_call

_BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1


def enter(passthrough_folders: list[str]) -> None:
    """From now on this process, which must have one thread, can write only beneath these folders.

    Devices and /proc stay writable, for CUDA.
    """
    namespaces.unshare(mounts=True)
    _mount("none", "/", _RECURSIVE | _PRIVATE)
    for folder in sorted(passthrough_folders):
        _mount(folder, folder, _BIND | _RECURSIVE)
    _change("/", _AT_RECURSIVE, add=_READ_ONLY)
    for folder in [*passthrough_folders, "/proc"]:
        _change(folder, 0, remove=_READ_ONLY)


def _mount(source: str, target: str, flags: int) -> None:
    names = os.fsencode(source), os.fsencode(target)
    namespaces.call("mount", *names, None, ctypes.c_ulong(flags), None)


def _change(mount: str, flags: int, *, add: int = 0, remove: int = 0) -> None:
    change = struct.pack("4Q", add, remove, 0, 0)
    system_call(_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(mount), flags, change, len(change))
