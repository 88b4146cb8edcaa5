"""Restricts a process's servers to the loopback interface, where there is no network namespace.

TensorFlow's gRPC server listens on every interface, without authentication, whatever address it is
given. So a broker changes the address in its call of `bind`, before anyone could connect.

Repro scripts quote from this module, so it uses only the standard library.
"""

from __future__ import annotations

import ipaddress
import platform
import socket
import sys

from distcheck.conformance.processes.broker import fork_under_broker, why_impossible
from distcheck.conformance.processes.seccomp import SuspendedCall, intercept

EXPOSED = (
    "warning: this system has no way to keep a cluster to the loopback. While it runs, its gRPC "
    "servers accept unauthenticated connections on every interface of this machine."
)
_BIND = {"x86_64": 49, "aarch64": 200}
_LOOPBACK = {socket.AF_INET: (4, "127.0.0.1"), socket.AF_INET6: (8, "::ffff:127.0.0.1")}
"""For each family, the offset of the host in a socket address, and the loopback's address."""
LONGEST_ADDRESS = 128


def restrict_to_loopback() -> None:
    """Restricts the servers of this thread, and of all that it starts, to the loopback.

    This forks under a broker, so the caller continues with another pid.
    """
    if why_impossible():
        print(EXPOSED, file=sys.stderr)
    else:
        fork_under_broker(lambda: intercept([_BIND[platform.machine()]]), rewrite_wildcard_bind)


def rewrite_wildcard_bind(bind: SuspendedCall) -> None:
    """If a `bind` asks for every interface, changes its address to the loopback's."""
    _, pointer, size, *_ = bind.arguments
    address = bind.read(pointer, min(size & 0xFFFF, LONGEST_ADDRESS))
    family = int.from_bytes(address[:2], sys.byteorder)
    for known, (offset, host) in _LOOPBACK.items():
        loopback = ipaddress.ip_address(host).packed
        if family == known and address[offset : offset + len(loopback)] == bytes(len(loopback)):
            bind.write(pointer + offset, loopback)
