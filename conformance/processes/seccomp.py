"""Linux's seccomp notifications, by which one process decides on the system calls of another.

A filter makes the kernel suspend certain calls, in the thread that installs it and in every thread
and process that descends from that one. Whoever holds the filter's *listener* then answers each
call or lets it proceed. This needs Linux 5.9 and no privilege. See seccomp_unotify(2).

Repro scripts quote from this module, so it uses only the standard library.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import struct
import sys
from collections.abc import Iterable, Mapping

_PROCESSORS = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""For each architecture, its AUDIT_ARCH value and the number of the system call `seccomp`."""
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _PROCESSOR, _ARGUMENTS = 0, 4, 16
"""The offsets of a call's fields in `struct seccomp_data`."""
_ALLOW, _NOTIFY, _NOT_IMPLEMENTED = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_FIRST_X32_CALL = 0x40000000
_PR_SET_NO_NEW_PRIVS, _SET_FILTER, _NEW_LISTENER, _UNINTERRUPTED = 38, 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _ADD_FILE, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_PROCEED = _WAKE_ON_SAME_CORE = 1
_C_LIBRARY = ctypes.CDLL(None, use_errno=True)


def system_call(number: int, *arguments: object) -> int:
    """Makes a call for which Python has no function. Raises OSError if it fails."""
    wide = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result = int(_C_LIBRARY.syscall(ctypes.c_long(number), *wide))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def set_no_new_privileges() -> None:
    """Sets `no_new_privs`, without which a process may use neither seccomp nor Landlock."""
    _C_LIBRARY.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def intercept(
    numbers: Iterable[int],
    unless: Mapping[int, tuple[int, int]] | None = None,
    disabled: Iterable[int] = (),
) -> int:
    """Installs a filter for the calls with these numbers, and returns its listener's descriptor.

    `unless` maps a call's number to an argument's index and a flag: if that flag is set, the call
    is not intercepted. The `disabled` calls, and all those of 32-bit programs, fail with ENOSYS.
    """
    if sys.platform != "linux" or platform.machine() not in _PROCESSORS:
        raise OSError(errno.ENOSYS, "this is not Linux on x86-64 or ARM64")
    processor, seccomp = _PROCESSORS[platform.machine()]
    # A BPF instruction is an opcode, the jumps if its test holds and if it does not, and a value.
    missing, notify, allow = [(_RETURN, 0, 0, how) for how in (_NOT_IMPLEMENTED, _NOTIFY, _ALLOW)]
    instructions = [(_LOAD, 0, 0, _PROCESSOR), (_IF_EQUAL, 1, 0, processor), missing]
    instructions += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _FIRST_X32_CALL), missing]
    for number in disabled:
        instructions += [(_IF_EQUAL, 0, 1, number), missing]
    for number, (index, flag) in (unless or {}).items():
        instructions += [(_IF_EQUAL, 0, 4, number), (_LOAD, 0, 0, _ARGUMENTS + 8 * index)]
        instructions += [(_IF_ANY_BIT, 0, 1, flag), allow, notify]
    for number in numbers:
        instructions += [(_IF_EQUAL, 0, 1, number), notify]
    instructions.append(allow)
    packed = b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)
    code = ctypes.create_string_buffer(packed)
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    set_no_new_privileges()
    with contextlib.suppress(OSError):  # Linux knows the second flag from 5.19 on.
        return system_call(seccomp, _SET_FILTER, _NEW_LISTENER | _UNINTERRUPTED, program)
    return system_call(seccomp, _SET_FILTER, _NEW_LISTENER, program)


def wake_on_same_core(listener: int) -> None:
    """Has the caller and the listener take turns on one core, which is faster. Needs Linux 6.6."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CORE)


class SuspendedCall:
    """A system call that waits for the listener's decision."""

    def __init__(self, listener: int) -> None:
        """Waits for the next call. Raises OSError if its caller has died, or a signal comes."""
        notification = bytearray(80)
        fcntl.ioctl(listener, _RECEIVE, notification)
        fields = struct.unpack("QI4xi12x6q", notification)
        self._listener, self._id = listener, fields[0]
        self.thread: int = fields[1]
        self.number: int = fields[2]
        self.arguments: tuple[int, ...] = fields[3:]

    def read(self, address: int, size: int) -> bytes:
        """Reads the caller's memory. The result is shorter if the mapping ends sooner."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def write(self, address: int, data: bytes) -> None:
        with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)

    def add_descriptor(self, descriptor: int, flags: int) -> int:
        """Gives the caller a copy of one of our descriptors, and returns its number there."""
        request = bytearray(struct.pack("Q4I", self._id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self._listener, _ADD_FILE, request))

    def proceed(self) -> None:
        """Lets the kernel carry the call out."""
        self._respond(0, 0, _PROCEED)

    def succeed(self, result: int) -> None:
        """Has the call return `result`, without the kernel carrying it out."""
        self._respond(result, 0, 0)

    def fail(self, code: int) -> None:
        """Has the call fail with the errno `code`, without the kernel carrying it out."""
        self._respond(0, -code, 0)

    def _respond(self, result: int, error: int, flags: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # The caller has died meanwhile.
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, result, error, flags))
