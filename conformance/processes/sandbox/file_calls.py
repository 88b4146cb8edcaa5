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
    SystemCall,
    number_of,
    os_error,
)
from distcheck.conformance.processes.sandbox.listings import Listings
from distcheck.conformance.processes.sandbox.paths import Paths
from distcheck.conformance.processes.sandbox.settings import BlockedList
from distcheck.conformance.processes.sandbox.view import Entry, View
from distcheck.conformance.processes.seccomp import system_call

Handler = Callable[[SystemCall], int | None]

_CHANGES_CONTENTS = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_RENAME_NOREPLACE = 1
_STAT_BYTES = 128 if platform.machine() == "aarch64" else 144
_STATX_BYTES, _STATFS_BYTES, _TIMES_BYTES, _MTIME_OFFSET = 256, 120, 32, 88


class FileCalls:
    """The broker's handlers for system calls on files."""

    def __init__(self, view: View, paths: Paths, blocked: BlockedList) -> None:
        self._view, self._paths, self._blocked = view, paths, blocked
        self._listings = Listings(view)

    def handlers(self) -> dict[str, Handler]:
        """Returns the handler of each operation in `calls.SIGNATURES` that concerns files."""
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
            "mkdir": self._locked(self._mkdir),
            "symlink": self._locked(self._symlink),
            "link": self._locked(self._link),
            "rename": self._locked(self._rename),
            "remove": self._locked(self._remove),
            "truncate": self._locked(self._truncate),
        }

    def _locked(self, handler: Handler) -> Handler:
        """Wraps a handler that changes the view, to hold the lock and to note a full disk."""

        def change(call: SystemCall) -> int | None:
            try:
                with self._view.changing():
                    return handler(call)
            except OSError as error:
                if error.errno in NO_ROOM:
                    why = f"the temporary folder cannot hold a copy: {error.strerror}"
                    self._blocked.add("files", f"a write to {call.read_string('path')} ({why})")
                raise

        return change

    def _refuse(self, what: str, entry: Entry) -> NoReturn:
        path = os.path.join(self._view.path_of(entry.folder), entry.name)
        self._blocked.add("files", f"{what} {path}")
        raise os_error(errno.EACCES)

    # Reading.

    def _redirected(self, call: SystemCall, *, follow: bool | None = None) -> Entry | None:
        """Returns what the call's path leads to, unless the kernel would find the same."""
        if self._paths.nothing_is_redirected:
            return None
        entry = self._paths.find(call, follow=follow)
        return None if entry.is_unredirected else _existing(entry)

    def _stat(self, call: SystemCall) -> int | None:
        if self._paths.nothing_is_redirected:
            return None
        entry = self._paths.find(call)
        changed_at = self._view.changed_at.get(entry.real)
        if entry.is_unredirected and not changed_at:
            return None
        about = ctypes.create_string_buffer(_STAT_BYTES)
        _call("newfstatat", AT_FDCWD, _existing(entry), about, AT_SYMLINK_NOFOLLOW)
        if changed_at:  # Python looks for a new module only in a folder whose time has changed.
            struct.pack_into("2q", about, _MTIME_OFFSET, *divmod(changed_at, 10**9))
        call.fill_buffer(about.raw)
        return 0

    def _statx(self, call: SystemCall) -> int | None:
        if not (entry := self._redirected(call)):
            return None
        about = ctypes.create_string_buffer(_STATX_BYTES)
        _call("statx", AT_FDCWD, entry, AT_SYMLINK_NOFOLLOW, call["mask"], about)
        call.fill_buffer(about.raw)
        return 0

    def _statfs(self, call: SystemCall) -> int | None:
        if not (entry := self._redirected(call)):
            return None
        _call("statfs", entry, about := ctypes.create_string_buffer(_STATFS_BYTES))
        call.fill_buffer(about.raw)
        return 0

    def _access(self, call: SystemCall) -> int | None:
        """In the view, everything can be written."""
        if call["mode"] & os.W_OK:
            entry: Entry | None = _existing(self._paths.find(call))
        else:
            entry = self._redirected(call)
        return _call("faccessat", AT_FDCWD, entry, call["mode"] & ~os.W_OK) if entry else None

    def _readlink(self, call: SystemCall) -> int | None:
        if not (entry := self._redirected(call, follow=False)):
            return None
        return call.fill_buffer(os.fsencode(os.readlink(entry.real))[: call["size"]])

    def _read_attributes(self, call: SystemCall) -> None:
        if self._redirected(call):
            raise os_error(errno.ENOTSUP)

    def _execute(self, call: SystemCall) -> None:
        """Only the kernel can start a program, and it knows nothing of the view."""
        if entry := self._redirected(call):
            self._refuse("the start of the newly written or moved program", entry)

    # Opening.

    def _open(self, call: SystemCall) -> int | None:
        self._listings.forget_abandoned()
        flags = call["flags"]
        if flags & (_CHANGES_CONTENTS | os.O_CREAT):
            return self._locked(self._open_to_write)(call)
        entry = self._redirected(call, follow=not flags & os.O_NOFOLLOW)
        if entry and stat.S_ISFIFO(entry.mode):  # The broker would wait in its place.
            self._refuse("a read from the moved named pipe", entry)
        return _open_for(call, entry.real) if entry else None

    def _open_to_write(self, call: SystemCall) -> int | None:
        flags, view = call["flags"], self._view
        must_be_new = bool(flags & os.O_CREAT and flags & os.O_EXCL)
        entry = self._paths.find(call, follow=not (flags & os.O_NOFOLLOW or must_be_new))
        if entry.is_unredirected and (view.is_passthrough(entry) or stat.S_ISCHR(entry.mode)):
            return None
        if flags & os.O_CREAT and not entry.mode:
            with view.creating(entry) as real:
                return _open_for(call, real)
        if must_be_new:
            raise os_error(errno.EEXIST)
        if stat.S_IFMT(_existing(entry).mode) in (stat.S_IFIFO, stat.S_IFBLK):
            self._refuse("a write to the named pipe or disk", entry)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return _open_for(call, view.store)
        if stat.S_ISREG(entry.mode) and flags & _CHANGES_CONTENTS:
            return _open_for(call, view.writable(entry, with_contents=not flags & os.O_TRUNC))
        return _open_for(call, entry.real)

    # Changing what a folder holds.

    def _unused_entry(self, call: SystemCall, *, new: bool = False) -> Entry:
        """Returns the entry that the call is to create. Fails with EEXIST if it exists."""
        entry = self._paths.find(call, follow=False, new=new)
        if entry.mode:
            raise os_error(errno.EEXIST)
        return entry

    def _mkdir(self, call: SystemCall) -> int:
        with self._view.creating(self._unused_entry(call)) as real:
            os.mkdir(real, call["mode"])
        return 0

    def _symlink(self, call: SystemCall) -> int:
        with self._view.creating(self._unused_entry(call)) as real:
            os.symlink(call.read_string("target"), real)
        return 0

    def _link(self, call: SystemCall) -> int:
        source = _existing(self._paths.find(call, follow=bool(call["flags"] & AT_SYMLINK_FOLLOW)))
        with self._view.creating(self._unused_entry(call, new=True)) as real:
            if stat.S_ISLNK(source.mode):
                os.symlink(os.readlink(source.real), real)
            elif stat.S_ISREG(source.mode):
                os.link(self._view.writable(source), real)
            else:
                raise os_error(errno.EPERM)
        return 0

    def _mknod(self, call: SystemCall) -> None:
        entry = self._unused_entry(call)
        if not (entry.is_unredirected and self._view.is_passthrough(entry)):
            self._refuse("the making of the named pipe", entry)

    def _remove(self, call: SystemCall) -> int:
        entry = _existing(self._paths.find(call, follow=False))
        self._require_removable(entry, as_a_folder=bool(call["flags"] & AT_REMOVEDIR))
        self._view.remove(entry)
        return 0

    def _require_removable(self, entry: Entry, *, as_a_folder: bool) -> None:
        if stat.S_ISDIR(entry.mode) != as_a_folder:
            raise os_error(errno.ENOTDIR if as_a_folder else errno.EISDIR)
        if entry.name in (".", ".."):
            raise os_error(errno.EINVAL)
        if as_a_folder and any(self._view.listing(entry.real)):
            raise os_error(errno.ENOTEMPTY)

    def _rename(self, call: SystemCall) -> int:
        source = self._paths.find(call, follow=False)
        target = self._paths.find(call, follow=False, new=True)
        if {source.name, target.name} & {".", ".."}:
            raise os_error(errno.EBUSY)
        is_folder = stat.S_ISDIR(_existing(source).mode)
        if target.mode and call["flags"] & _RENAME_NOREPLACE:
            raise os_error(errno.EEXIST)
        if target.mode and os.path.samestat(os.lstat(source.real), os.lstat(target.real)):
            return 0
        if self._view.lies_in(target, source) or call["flags"] & ~_RENAME_NOREPLACE:
            raise os_error(errno.EINVAL)
        if self._view.lies_in(source, target):
            raise os_error(errno.ENOTEMPTY)
        if target.mode:
            self._require_removable(target, as_a_folder=is_folder)
        self._view.move(source, target)
        return 0

    def _truncate(self, call: SystemCall) -> int:
        entry = _existing(self._paths.find(call))
        if not stat.S_ISREG(entry.mode):
            raise os_error(errno.EISDIR if stat.S_ISDIR(entry.mode) else errno.EINVAL)
        length = call["length"]
        os.truncate(self._view.writable(entry, with_contents=length > 0), length)
        return 0

    # Changing modes, times and owners. For a file of the user's, these succeed and do nothing.

    def _chmod(self, call: SystemCall) -> int:
        if self._view.may_change(entry := _existing(self._paths.find(call))):
            os.chmod(entry.real, call["mode"])
        return 0

    def _set_times(self, call: SystemCall) -> int:
        if self._view.may_change(entry := _existing(self._paths.find(call))):
            times = call.suspended.read(call["times"], _TIMES_BYTES) if call["times"] else None
            flags = AT_SYMLINK_NOFOLLOW if stat.S_ISLNK(entry.mode) else 0
            _call("utimensat", AT_FDCWD, entry, times, flags)
        return 0

    def _set_attributes(self, call: SystemCall) -> int | None:
        entry = _existing(self._paths.find(call))
        return None if entry.is_unredirected and self._view.is_passthrough(entry) else 0


def _existing(entry: Entry) -> Entry:
    if not entry.mode:
        raise os_error(errno.ENOENT)
    return entry


def _call(name: str, *arguments: object) -> int:
    """Makes a system call in which an entry stands for its real path."""
    plain = [os.fsencode(value.real) if isinstance(value, Entry) else value for value in arguments]
    return system_call(number_of(name) or 0, *plain)


def _open_for(call: SystemCall, real: str) -> int:
    """Opens a real path, gives the caller the descriptor, and returns its number there.

    The kernel cannot pass on a descriptor with O_PATH, so such a file is opened for reading.
    """
    descriptor = os.open(real, call["flags"] & ~os.O_PATH, call["mode"])
    try:
        return call.suspended.add_descriptor(descriptor, call["flags"])
    finally:
        os.close(descriptor)
