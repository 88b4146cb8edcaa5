"""Keeps a process's servers to the loopback interface, where no network namespace does that.

TensorFlow's gRPC server listens on every interface, without authentication, whatever address it is
given. So a broker changes the address in its call of `bind`, before anyone could connect.

Repro scripts quote from this module, so it uses only the standard library.
"""

from __future__ import annotations

import ipaddress
import platform
import socket
import sys

from distcheck.conformance.processes.broker import split_off, why_impossible
from distcheck.conformance.processes.seccomp import SuspendedCall, intercept

EXPOSED = (
    "warning: this system has no way to keep a cluster to the loopback. While it runs, its gRPC "
    "servers accept unauthenticated connections on every interface of this machine."
)
_BIND = {"x86_64": 49, "aarch64": 200}
_LOOPBACK = {socket.AF_INET: (4, "127.0.0.1"), socket.AF_INET6: (8, "::ffff:127.0.0.1")}
"""For each family, the offset of the host in a socket address, and the loopback's address."""
LONGEST_ADDRESS = 128


def keep_to_loopback() -> None:
    """Holds for this thread and all that it starts. The process goes on under another id."""
    if why_impossible():
        print(EXPOSED, file=sys.stderr)
    else:
        split_off(lambda: intercept([_BIND[platform.machine()]]), narrow_to_loopback)


def narrow_to_loopback(bind: SuspendedCall) -> None:
    """If the call asks for every interface, changes that to the loopback in the caller's memory."""
    _, pointer, size, *_ = bind.arguments
    address = bind.read(pointer, min(size & 0xFFFF, LONGEST_ADDRESS))
    family = int.from_bytes(address[:2], sys.byteorder)
    for known, (offset, host) in _LOOPBACK.items():
        loopback = ipaddress.ip_address(host).packed
        if family == known and address[offset : offset + len(loopback)] == bytes(len(loopback)):
            bind.write(pointer + offset, loopback)
