"""The system calls that the sandbox's broker sees, and the names of their arguments.

Linux has several calls for one *operation*, such as `mkdir` and `mkdirat`. An argument that one of
them lacks gets a default here, so each operation needs only one handler.
"""

from __future__ import annotations

import errno
import os
import platform
from typing import NamedTuple

from distcheck.conformance.processes.seccomp import SuspendedCall, intercept

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_LONGEST_PATH = 4096


class Signature(NamedTuple):
    """A system call's number on each architecture, its operation and its parameters."""

    x86_64: int
    aarch64: int | None
    operation: str
    parameters: str
    """Their names. `at` is the descriptor of the folder in which a relative `path` starts."""
    flags: int = 0
    """The flags that the call implies, if it has no parameter `flags`."""


SIGNATURES = {
    "open": Signature(2, None, "open", "path flags mode"),
    "creat": Signature(85, None, "open", "path mode", os.O_CREAT | os.O_WRONLY | os.O_TRUNC),
    "openat": Signature(257, 56, "open", "at path flags mode"),
    "stat": Signature(4, None, "stat", "path buffer"),
    "lstat": Signature(6, None, "stat", "path buffer", AT_SYMLINK_NOFOLLOW),
    "newfstatat": Signature(262, 79, "stat", "at path buffer flags"),
    "statx": Signature(332, 291, "statx", "at path flags mask buffer"),
    "statfs": Signature(137, 43, "statfs", "path buffer"),
    "access": Signature(21, None, "access", "path mode"),
    "faccessat": Signature(269, 48, "access", "at path mode"),
    "faccessat2": Signature(439, 439, "access", "at path mode flags"),
    "readlink": Signature(89, None, "readlink", "path buffer size"),
    "readlinkat": Signature(267, 78, "readlink", "at path buffer size"),
    "getxattr": Signature(191, 8, "read_attributes", "path"),
    "lgetxattr": Signature(192, 9, "read_attributes", "path", AT_SYMLINK_NOFOLLOW),
    "listxattr": Signature(194, 11, "read_attributes", "path"),
    "llistxattr": Signature(195, 12, "read_attributes", "path", AT_SYMLINK_NOFOLLOW),
    "getdents64": Signature(217, 61, "list", "at buffer size"),
    "getcwd": Signature(79, 17, "getcwd", "buffer size"),
    "chdir": Signature(80, 49, "chdir", "path"),
    "fchdir": Signature(81, 50, "chdir", "at"),
    "execve": Signature(59, 221, "execute", "path"),
    "mkdir": Signature(83, None, "mkdir", "path mode"),
    "mkdirat": Signature(258, 34, "mkdir", "at path mode"),
    "mknod": Signature(133, None, "mknod", "path"),
    "mknodat": Signature(259, 33, "mknod", "at path"),
    "symlink": Signature(88, None, "symlink", "target path"),
    "symlinkat": Signature(266, 36, "symlink", "target at path"),
    "link": Signature(86, None, "link", "path new_path"),
    "linkat": Signature(265, 37, "link", "at path new_at new_path flags"),
    "rename": Signature(82, None, "rename", "path new_path"),
    "renameat": Signature(264, 38, "rename", "at path new_at new_path"),
    "renameat2": Signature(316, 276, "rename", "at path new_at new_path flags"),
    "unlink": Signature(87, None, "remove", "path"),
    "rmdir": Signature(84, None, "remove", "path", AT_REMOVEDIR),
    "unlinkat": Signature(263, 35, "remove", "at path flags"),
    "truncate": Signature(76, 45, "truncate", "path length"),
    "chmod": Signature(90, None, "chmod", "path mode"),
    "fchmod": Signature(91, 52, "chmod", "at mode"),
    "fchmodat": Signature(268, 53, "chmod", "at path mode"),
    "utimensat": Signature(280, 88, "set_times", "at path times flags"),
    "utime": Signature(132, None, "set_attributes", "path"),
    "utimes": Signature(235, None, "set_attributes", "path"),
    "futimesat": Signature(261, None, "set_attributes", "at path"),
    "chown": Signature(92, None, "set_attributes", "path"),
    "lchown": Signature(94, None, "set_attributes", "path", AT_SYMLINK_NOFOLLOW),
    "fchown": Signature(93, 55, "set_attributes", "at"),
    "fchownat": Signature(260, 54, "set_attributes", "at path owner group flags"),
    "setxattr": Signature(188, 5, "set_attributes", "path"),
    "lsetxattr": Signature(189, 6, "set_attributes", "path", AT_SYMLINK_NOFOLLOW),
    "fsetxattr": Signature(190, 7, "set_attributes", "at"),
    "removexattr": Signature(197, 14, "set_attributes", "path"),
    "lremovexattr": Signature(198, 15, "set_attributes", "path", AT_SYMLINK_NOFOLLOW),
    "fremovexattr": Signature(199, 16, "set_attributes", "at"),
    "bind": Signature(49, 200, "bind", "socket address address_size"),
    "connect": Signature(42, 203, "connect", "socket address address_size"),
    "sendto": Signature(44, 206, "sendto", "socket buffer size flags address address_size"),
    "sendmsg": Signature(46, 211, "sendmsg", "socket message"),
    "sendmmsg": Signature(307, 269, "sendmmsg", "socket message count"),
}
_DISABLED = {
    "io_uring_setup": 425,
    "openat2": 437,
    "fchmodat2": 452,
    "setxattrat": 463,
    "removexattrat": 466,
    "file_setattr": 469,
}
"""Calls that would bypass the broker. They are so recent that programs have a fallback."""
_SIXTY_FOUR_BITS = {"length", "path", "new_path", "target", "buffer", "times", "address", "message"}


def number_of(name: str) -> int | None:
    """Returns a call's number on this architecture, or None if the call does not exist here."""
    signature = SIGNATURES[name]
    return signature.aarch64 if platform.machine() == "aarch64" else signature.x86_64


BY_NUMBER = {number: SIGNATURES[n] for n in SIGNATURES if (number := number_of(n)) is not None}
_INDEXES = {
    number: {name: index for index, name in enumerate(signature.parameters.split())}
    for number, signature in BY_NUMBER.items()
}


def install_filter(operations: set[str]) -> int:
    """Intercepts the calls of these operations, and returns the seccomp listener's descriptor."""
    numbers = [
        number for number, signature in BY_NUMBER.items() if signature.operation in operations
    ]
    # The C library's `fstat` is this call with that flag. It is frequent, and has no path.
    unless = {number_of("newfstatat") or 0: (3, AT_EMPTY_PATH)}
    return intercept(numbers, unless, _DISABLED.values())


class SystemCall:
    """A suspended system call whose arguments can be read by name, as in `call["flags"]`."""

    def __init__(self, suspended: SuspendedCall) -> None:
        self.suspended, self.thread = suspended, suspended.thread
        self.signature, self._indexes = BY_NUMBER[suspended.number], _INDEXES[suspended.number]

    def __getitem__(self, name: str) -> int:
        if name not in self._indexes:
            return {"at": AT_FDCWD, "new_at": AT_FDCWD, "flags": self.signature.flags}.get(name, 0)
        value = self.suspended.arguments[self._indexes[name]]
        if name in _SIXTY_FOUR_BITS:
            return value
        return (value + 2**31) % 2**32 - 2**31  # An `int` leaves half of its register undefined.

    def read_string(self, name: str) -> str:
        """Returns the string that an argument points to."""
        text, end, _ = self.suspended.read(self[name], _LONGEST_PATH).partition(b"\0")
        if not end:
            raise os_error(errno.ENAMETOOLONG)
        return os.fsdecode(text)

    def fill_buffer(self, data: bytes) -> int:
        """Writes `data` to the call's argument `buffer`, and returns the number of bytes."""
        self.suspended.write(self["buffer"], data)
        return len(data)


def os_error(code: int) -> OSError:
    """Returns the exception that a handler raises to make a call fail with this errno."""
    return OSError(code, os.strerror(code))
