"""Carries out a program's system calls on files, in the view.

Each handler returns the call's result, or None where the kernel can do the work by itself. That is
so for nearly all reading, which therefore runs at full speed once the file is open.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import stat
import struct
from collections.abc import Callable
from typing import NoReturn

from distcheck.adapters.errors import NO_ROOM
from distcheck.conformance.processes.sandbox.calls import (
    AT_FDCWD,
    AT_REMOVEDIR,
    AT_SYMLINK_FOLLOW,
    AT_SYMLINK_NOFOLLOW,
    Call,
    failure,
    number_of,
)
from distcheck.conformance.processes.sandbox.listings import Listings
from distcheck.conformance.processes.sandbox.paths import Paths
from distcheck.conformance.processes.sandbox.settings import BlockedList
from distcheck.conformance.processes.sandbox.view import Entry, View
from distcheck.conformance.processes.seccomp import system_call

Handler = Callable[[Call], int | None]

_CHANGES_CONTENTS = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_RENAME_NOREPLACE = 1
_STAT_BYTES = 128 if platform.machine() == "aarch64" else 144
_STATX_BYTES, _STATFS_BYTES, _TIMES_BYTES, _MTIME_OFFSET = 256, 120, 32, 88


class FileCalls:
    def __init__(self, view: View, paths: Paths, blocked: BlockedList) -> None:
        self._view, self._paths, self._blocked = view, paths, blocked
        self._listings = Listings(view)

    def handlers(self) -> dict[str, Handler]:
        """By the name of the job, as in `calls.SIGNATURES`."""
        return {
            "open": self._open,
            "stat": self._stat,
            "statx": self._statx,
            "statfs": self._statfs,
            "access": self._access,
            "readlink": self._readlink,
            "read_attributes": self._read_attributes,
            "execute": self._execute,
            "list": self._listings.list,
            "getcwd": self._paths.getcwd,
            "chdir": self._paths.chdir,
            "mknod": self._mknod,
            "chmod": self._chmod,
            "set_times": self._set_times,
            "set_attributes": self._set_attributes,
            "mkdir": self._changing(self._mkdir),
            "symlink": self._changing(self._symlink),
            "link": self._changing(self._link),
            "rename": self._changing(self._rename),
            "remove": self._changing(self._remove),
            "truncate": self._changing(self._truncate),
        }

    def _changing(self, handler: Handler) -> Handler:
        def change(call: Call) -> int | None:
            try:
                with self._view.changing():
                    return handler(call)
            except OSError as error:
                if error.errno in NO_ROOM:
                    why = f"the temporary folder cannot hold a copy: {error.strerror}"
                    self._blocked.add("files", f"a write to {call.text('path')} ({why})")
                raise

        return change

    def _refuse(self, what: str, entry: Entry) -> NoReturn:
        path = os.path.join(self._view.path_of(entry.folder), entry.name)
        self._blocked.add("files", f"{what} {path}")
        raise failure(errno.EACCES)

    # Reading.

    def _redirected(self, call: Call, *, follow: bool | None = None) -> Entry | None:
        """Returns what the call's path leads to, unless the kernel would find the same."""
        if self._paths.all_are_plain:
            return None
        entry = self._paths.find(call, follow=follow)
        return None if entry.is_plain else _existing(entry)

    def _stat(self, call: Call) -> int | None:
        if self._paths.all_are_plain:
            return None
        entry = self._paths.find(call)
        changed_at = self._view.changed_at.get(entry.real)
        if entry.is_plain and not changed_at:
            return None
        about = ctypes.create_string_buffer(_STAT_BYTES)
        _call("newfstatat", AT_FDCWD, _existing(entry), about, AT_SYMLINK_NOFOLLOW)
        if changed_at:  # Python looks for a new module only in a folder whose time has changed.
            struct.pack_into("2q", about, _MTIME_OFFSET, *divmod(changed_at, 10**9))
        call.give(about.raw)
        return 0

    def _statx(self, call: Call) -> int | None:
        if not (entry := self._redirected(call)):
            return None
        about = ctypes.create_string_buffer(_STATX_BYTES)
        _call("statx", AT_FDCWD, entry, AT_SYMLINK_NOFOLLOW, call["mask"], about)
        call.give(about.raw)
        return 0

    def _statfs(self, call: Call) -> int | None:
        if not (entry := self._redirected(call)):
            return None
        _call("statfs", entry, about := ctypes.create_string_buffer(_STATFS_BYTES))
        call.give(about.raw)
        return 0

    def _access(self, call: Call) -> int | None:
        """In the view, everything can be written."""
        if call["mode"] & os.W_OK:
            entry: Entry | None = _existing(self._paths.find(call))
        else:
            entry = self._redirected(call)
        return _call("faccessat", AT_FDCWD, entry, call["mode"] & ~os.W_OK) if entry else None

    def _readlink(self, call: Call) -> int | None:
        if not (entry := self._redirected(call, follow=False)):
            return None
        return call.give(os.fsencode(os.readlink(entry.real))[: call["size"]])

    def _read_attributes(self, call: Call) -> None:
        if self._redirected(call):
            raise failure(errno.ENOTSUP)

    def _execute(self, call: Call) -> None:
        """Only the kernel can start a program, and it knows nothing of the view."""
        if entry := self._redirected(call):
            self._refuse("the start of the newly written or moved program", entry)

    # Opening.

    def _open(self, call: Call) -> int | None:
        self._listings.forget_abandoned()
        flags = call["flags"]
        if flags & (_CHANGES_CONTENTS | os.O_CREAT):
            return self._changing(self._open_to_write)(call)
        entry = self._redirected(call, follow=not flags & os.O_NOFOLLOW)
        if entry and stat.S_ISFIFO(entry.mode):  # The broker would wait in its place.
            self._refuse("a read from the moved named pipe", entry)
        return _open_for(call, entry.real) if entry else None

    def _open_to_write(self, call: Call) -> int | None:
        flags, view = call["flags"], self._view
        must_be_new = bool(flags & os.O_CREAT and flags & os.O_EXCL)
        entry = self._paths.find(call, follow=not (flags & os.O_NOFOLLOW or must_be_new))
        if entry.is_plain and (view.is_open(entry) or stat.S_ISCHR(entry.mode)):
            return None
        if flags & os.O_CREAT and not entry.mode:
            with view.creating(entry) as real:
                return _open_for(call, real)
        if must_be_new:
            raise failure(errno.EEXIST)
        if stat.S_IFMT(_existing(entry).mode) in (stat.S_IFIFO, stat.S_IFBLK):
            self._refuse("a write to the named pipe or disk", entry)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return _open_for(call, view.store)
        if stat.S_ISREG(entry.mode) and flags & _CHANGES_CONTENTS:
            return _open_for(call, view.writable(entry, with_contents=not flags & os.O_TRUNC))
        return _open_for(call, entry.real)

    # Changing what a folder holds.

    def _vacant(self, call: Call, *, new: bool = False) -> Entry:
        entry = self._paths.find(call, follow=False, new=new)
        if entry.mode:
            raise failure(errno.EEXIST)
        return entry

    def _mkdir(self, call: Call) -> int:
        with self._view.creating(self._vacant(call)) as real:
            os.mkdir(real, call["mode"])
        return 0

    def _symlink(self, call: Call) -> int:
        with self._view.creating(self._vacant(call)) as real:
            os.symlink(call.text("target"), real)
        return 0

    def _link(self, call: Call) -> int:
        source = _existing(self._paths.find(call, follow=bool(call["flags"] & AT_SYMLINK_FOLLOW)))
        with self._view.creating(self._vacant(call, new=True)) as real:
            if stat.S_ISLNK(source.mode):
                os.symlink(os.readlink(source.real), real)
            elif stat.S_ISREG(source.mode):
                os.link(self._view.writable(source), real)
            else:
                raise failure(errno.EPERM)
        return 0

    def _mknod(self, call: Call) -> None:
        entry = self._vacant(call)
        if not (entry.is_plain and self._view.is_open(entry)):
            self._refuse("the making of the named pipe", entry)

    def _remove(self, call: Call) -> int:
        entry = _existing(self._paths.find(call, follow=False))
        self._require_removable(entry, as_a_folder=bool(call["flags"] & AT_REMOVEDIR))
        self._view.remove(entry)
        return 0

    def _require_removable(self, entry: Entry, *, as_a_folder: bool) -> None:
        if stat.S_ISDIR(entry.mode) != as_a_folder:
            raise failure(errno.ENOTDIR if as_a_folder else errno.EISDIR)
        if entry.name in (".", ".."):
            raise failure(errno.EINVAL)
        if as_a_folder and any(self._view.listing(entry.real)):
            raise failure(errno.ENOTEMPTY)

    def _rename(self, call: Call) -> int:
        source = self._paths.find(call, follow=False)
        target = self._paths.find(call, follow=False, new=True)
        if {source.name, target.name} & {".", ".."}:
            raise failure(errno.EBUSY)
        is_folder = stat.S_ISDIR(_existing(source).mode)
        if target.mode and call["flags"] & _RENAME_NOREPLACE:
            raise failure(errno.EEXIST)
        if target.mode and os.path.samestat(os.lstat(source.real), os.lstat(target.real)):
            return 0
        if self._view.lies_in(target, source) or call["flags"] & ~_RENAME_NOREPLACE:
            raise failure(errno.EINVAL)
        if self._view.lies_in(source, target):
            raise failure(errno.ENOTEMPTY)
        if target.mode:
            self._require_removable(target, as_a_folder=is_folder)
        self._view.move(source, target)
        return 0

    def _truncate(self, call: Call) -> int:
        entry = _existing(self._paths.find(call))
        if not stat.S_ISREG(entry.mode):
            raise failure(errno.EISDIR if stat.S_ISDIR(entry.mode) else errno.EINVAL)
        length = call["length"]
        os.truncate(self._view.writable(entry, with_contents=length > 0), length)
        return 0

    # Changing modes, times and owners. For a file of the user's, these succeed and do nothing.

    def _chmod(self, call: Call) -> int:
        if self._view.may_change(entry := _existing(self._paths.find(call))):
            os.chmod(entry.real, call["mode"])
        return 0

    def _set_times(self, call: Call) -> int:
        if self._view.may_change(entry := _existing(self._paths.find(call))):
            times = call.suspended.read(call["times"], _TIMES_BYTES) if call["times"] else None
            flags = AT_SYMLINK_NOFOLLOW if stat.S_ISLNK(entry.mode) else 0
            _call("utimensat", AT_FDCWD, entry, times, flags)
        return 0

    def _set_attributes(self, call: Call) -> int | None:
        entry = _existing(self._paths.find(call))
        return None if entry.is_plain and self._view.is_open(entry) else 0


def _existing(entry: Entry) -> Entry:
    if not entry.mode:
        raise failure(errno.ENOENT)
    return entry


def _call(name: str, *arguments: object) -> int:
    """Makes a system call in which an entry stands for its real path."""
    plain = [os.fsencode(value.real) if isinstance(value, Entry) else value for value in arguments]
    return system_call(number_of(name) or 0, *plain)


def _open_for(call: Call, real: str) -> int:
    """The kernel hands over no descriptor with O_PATH, so that becomes one for reading."""
    descriptor = os.open(real, call["flags"] & ~os.O_PATH, call["mode"])
    try:
        return call.suspended.hand_over(descriptor, call["flags"])
    finally:
        os.close(descriptor)
