"""Answers `getdents64`, by which a program lists a folder, for the folders that it has changed."""

from __future__ import annotations

import errno
import os
import stat
import struct
from collections import deque

from distcheck.conformance.processes.sandbox.calls import SystemCall, os_error
from distcheck.conformance.processes.sandbox.view import View

_HEADER = struct.Struct("=QqHB")
"""Before each name: its inode, a position, the length of the whole record, and the file type."""


class Listings:
    """The folder listings that are under way in a sandbox.

    A listing takes several calls of `getdents64`, and ends with one that returns nothing.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._unread: dict[str, tuple[str, deque[bytes]]] = {}
        """By the path in /proc of a descriptor that is being read: its folder, and what is left."""

    def list(self, call: SystemCall) -> int | None:
        """Fills the caller's buffer with the next entries. None leaves that to the kernel."""
        if not self._view.overrides:
            return None
        descriptor = f"/proc/{call.thread}/fd/{call['at']}"
        if descriptor not in self._unread:
            folder = os.readlink(descriptor)
            if folder not in self._view.overrides or _kernel_has_begun(call):
                return None
            dots = [(name, os.stat(folder).st_ino, stat.S_IFDIR) for name in (".", "..")]
            records = (_record(*item) for item in [*dots, *self._view.listing(folder)])
            self._unread[descriptor] = folder, deque(records)
        rest = self._unread[descriptor][1]
        if not rest:
            del self._unread[descriptor]
            return 0
        answer, room = bytearray(), call["size"]
        while rest and len(answer) + len(rest[0]) <= room:
            answer += rest.popleft()
        if not answer:
            raise os_error(errno.EINVAL)
        return call.fill_buffer(bytes(answer))

    def forget_abandoned(self) -> None:
        """Forgets the listings of closed descriptors. Call it before `open` can reuse a number."""
        for descriptor, (folder, _) in list(self._unread.items()):
            if os.path.realpath(descriptor) != folder:
                del self._unread[descriptor]


def _kernel_has_begun(call: SystemCall) -> bool:
    """Whether the kernel has served part of this listing, before the folder was first changed."""
    with open(f"/proc/{call.thread}/fdinfo/{call['at']}") as about:
        return about.readline().split() != ["pos:", "0"]


def _record(name: str, inode: int, file_type: int) -> bytes:
    text = os.fsencode(name)
    length = (_HEADER.size + len(text) + 8) // 8 * 8
    return (_HEADER.pack(inode, 0, length, file_type >> 12) + text).ljust(length, b"\0")
