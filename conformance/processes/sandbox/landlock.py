"""Refuses writes through Landlock, which needs Linux 5.13 and no privilege. See landlock(7)."""

from __future__ import annotations

import contextlib
import os
import struct
from pathlib import Path

from distcheck.conformance.processes.seccomp import set_no_new_privileges, system_call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_RIGHTS_SINCE = {_WRITE_FILE: 1, _REMOVE_AND_MAKE: 1, _MOVE: 2, _TRUNCATE: 3}
"""The rights that are taken away, each with the first version of Landlock that knows it."""
_SIGNALS, _SIGNALS_SINCE = 1 << 1, 6
_FILE_SYSTEMS_IN_DEV = ("/dev/shm", "/dev/mqueue", "/dev/hugepages")


def version() -> int:
    """Returns the version of Landlock's ABI, or zero if the system has no Landlock."""
    try:
        return system_call(_CREATE_RULESET, 0, 0, _ASK_FOR_VERSION)
    except OSError:
        return 0


def enter(passthrough_folders: list[str]) -> None:
    """From now on this thread, and all that it starts, can write only beneath these folders.

    Devices and /proc stay writable, for CUDA. From Linux 6.12 on, no signal gets out either.
    """
    rights = sum(right for right, since in _RIGHTS_SINCE.items() if version() >= since)
    scope = _SIGNALS if version() >= _SIGNALS_SINCE else 0
    settings = struct.pack("3Q", rights, 0, scope)
    ruleset = system_call(_CREATE_RULESET, settings, len(settings), 0)
    for folder in passthrough_folders:
        _allow(ruleset, folder, rights)
    for path in ["/proc", *_devices()]:
        with contextlib.suppress(OSError):
            _allow(ruleset, path, rights & (_WRITE_FILE | _TRUNCATE))
    set_no_new_privileges()
    system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _devices() -> list[str]:
    """The character devices, and the folders of further ones. A disk is a block device."""
    return [
        str(path)
        for path in Path("/dev").iterdir()
        if not path.is_symlink()
        and (path.is_char_device() or path.is_dir())
        and str(path) not in _FILE_SYSTEMS_IN_DEV
    ]


def _allow(ruleset: int, path: str, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)
