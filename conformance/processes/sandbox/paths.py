"""Finds what the path in a system call means in the view, from the caller's working folder."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat

import psutil

from distcheck.conformance.processes.sandbox.calls import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_SYMLINK_NOFOLLOW,
    SystemCall,
    os_error,
)
from distcheck.conformance.processes.sandbox.view import Entry, View


class Paths:
    """The resolver of the paths in system calls, which tracks each process's working folder.

    A broker cannot change another process's working folder. So when a process enters a folder that
    exists only in the view, the kernel's working folder stays as it is. The broker remembers the
    new one, and resolves that process's relative paths itself.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._working_folders: dict[int, str | None] = {}
        """By process id. None means the one that the kernel has."""

    @property
    def nothing_is_redirected(self) -> bool:
        """Whether every path still means what it would without the view."""
        return not self._view.overrides

    def find(self, call: SystemCall, *, follow: bool | None = None, new: bool = False) -> Entry:
        """Resolves the call's `path`, or its `new_path`. By default, its flags decide `follow`."""
        at, argument = (call["new_at"], "new_path") if new else (call["at"], "path")
        path = call.read_string(argument) if call[argument] else ""
        if follow is None:
            follow = not call["flags"] & AT_SYMLINK_NOFOLLOW
        if path:
            return self.resolve(call.thread, path, at, follow=follow)
        if call[argument] and not call["flags"] & AT_EMPTY_PATH:
            raise os_error(errno.ENOENT)
        return self.resolve(call.thread, "." if at == AT_FDCWD else f"/proc/{call.thread}/fd/{at}")

    def resolve(self, thread: int, path: str, at: int = AT_FDCWD, *, follow: bool = True) -> Entry:
        """Resolves a path for `thread`. A relative one starts at the descriptor `at`."""
        if path.startswith("/"):
            return self._view.find("/", path, thread, follow=follow)
        if at == AT_FDCWD and (remembered := self._remembered(thread)):
            return self._view.find(remembered, path, thread, follow=follow)._replace(
                is_unredirected=False
            )
        start = os.readlink(f"/proc/{thread}/cwd" if at == AT_FDCWD else f"/proc/{thread}/fd/{at}")
        return self._view.find(start, path, thread, follow=follow)

    def chdir(self, call: SystemCall) -> int | None:
        if self.nothing_is_redirected:
            return None
        entry = self.find(call)
        if not stat.S_ISDIR(entry.mode):
            raise os_error(errno.ENOTDIR if entry.mode else errno.ENOENT)
        process, before = _ids(call.thread)[0], self._remembered(call.thread)
        if entry.is_unredirected and not before:
            return None
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(process).children():  # They stay where they are.
                self._working_folders.setdefault(child.pid, before)
        self._working_folders[process] = None if entry.is_unredirected else entry.real
        return None if entry.is_unredirected else 0

    def getcwd(self, call: SystemCall) -> int | None:
        if self.nothing_is_redirected:
            return None
        path = os.fsencode(self._view.path_of(self.resolve(call.thread, ".").real)) + b"\0"
        if len(path) > call["size"]:
            raise os_error(errno.ERANGE)
        return call.fill_buffer(path)

    def _remembered(self, thread: int) -> str | None:
        """Returns the working folder that only the broker knows, if any. Children inherit it."""
        if not any(self._working_folders.values()) or thread in (0, os.getpid()):
            return None
        process, parent = _ids(thread)
        if process not in self._working_folders:
            self._working_folders[process] = self._remembered(parent)
        return self._working_folders[process]


def _ids(thread: int) -> tuple[int, int]:
    """Returns the id of a thread's process, and that of its parent."""
    with open(f"/proc/{thread}/status", "rb") as status:
        process, parent = re.findall(rb"\n(?:Tgid|PPid):\s*(\d+)", status.read())
    return int(process), int(parent)
