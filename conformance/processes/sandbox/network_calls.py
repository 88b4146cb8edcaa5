"""Decides on a program's connections and datagrams. Only those within its sandbox go through."""

from __future__ import annotations

import errno
import ipaddress
import os
import socket
import stat
import struct
import sys
from typing import NamedTuple

import psutil

from distcheck.conformance.processes.loopback import LONGEST_ADDRESS, rewrite_wildcard_bind
from distcheck.conformance.processes.sandbox.calls import SystemCall, os_error
from distcheck.conformance.processes.sandbox.file_calls import Handler
from distcheck.conformance.processes.sandbox.journal import Journal
from distcheck.conformance.processes.sandbox.paths import Paths
from distcheck.conformance.processes.sandbox.settings import BlockedList, Sandbox
from distcheck.conformance.processes.sandbox.view import View

_SYSTEM_SERVICES = (
    "/run/nscd/",
    "/run/nslcd/",
    "/run/systemd/userdb/",
    "/var/lib/sss/pipes/nss",
    "/run/nvidia-",
    "/tmp/nvidia-mps/",
)
"""The sockets at which the C library looks users up, and those of NVIDIA's driver."""
_HARMLESS_FAMILIES = (socket.AF_UNSPEC, getattr(socket, "AF_NETLINK", None))
_DNS_PORT, _DNS_HEADER_BYTES = 53, 12
_MESSAGE = struct.Struct("=QI4xQ")
"""How a message of `sendmsg` begins: where its address is, how long that is, where its data is."""
_MESSAGE_BYTES = 64
_TCP_LISTENING = "0A"


class Destinations:
    """The allowlist of addresses for one sandbox's processes. Each process can add to it."""

    def __init__(self, folder: str) -> None:
        self._journal = Journal(f"{folder}/destinations")
        self._known: set[str] = set()

    def add(self, *names: str) -> None:
        """A name is `HOST:PORT`, `socket:[INODE]`, or a Unix socket's path or abstract name."""
        self._journal.append(*([name] for name in names))

    def __contains__(self, name: str) -> bool:
        self._known.update(name for (name,) in self._journal.read_new())
        return name in self._known


class _Endpoint(NamedTuple):
    """An IP address and a port."""

    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class NetworkCalls:
    """The broker's handlers for system calls on sockets."""

    def __init__(
        self, sandbox: Sandbox, folder: str, view: View, paths: Paths, blocked: BlockedList
    ) -> None:
        self._sandbox, self._view, self._paths, self._blocked = sandbox, view, paths, blocked
        self._destinations = Destinations(folder)
        self._dns_sockets: set[tuple[int, int]] = set()
        """The thread and descriptor of each socket whose `connect` to a DNS server was faked."""

    def handlers(self) -> dict[str, Handler]:
        """Returns the handler of each operation in `calls.SIGNATURES` that concerns sockets."""
        if self._sandbox.downloads is None:
            return {"bind": self._bind}
        return {
            "bind": self._bind,
            "connect": self._connect,
            "sendto": self._sendto,
            "sendmsg": self._sendmsg,
            "sendmmsg": self._sendmsg,
        }

    def _bind(self, call: SystemCall) -> None:
        """Makes the socket one of the sandbox's own, to which its processes may connect."""
        address = _read_address(call, call["address"], call["address_size"])
        if isinstance(address, _Endpoint):
            if not self._sandbox.several_hosts:
                rewrite_wildcard_bind(call.suspended)
            self._destinations.add(_socket_name(call))
        elif address and address.startswith("@"):
            self._destinations.add(address)
        elif address:
            entry = self._paths.resolve(call.thread, address, follow=False)
            if not (entry.is_unredirected and self._view.is_passthrough(entry)):
                self._blocked.add("files", f"the making of the Unix socket {address}")
                raise os_error(errno.EACCES)

    def _connect(self, call: SystemCall) -> int | None:
        address = _read_address(call, call["address"], call["address_size"])
        if isinstance(address, _Endpoint) and address.port == _DNS_PORT:
            self._dns_sockets.add((call.thread, call["socket"]))
            return 0  # The socket stays unconnected. Its first message will tell the host's name.
        self._require_allowed(call, address)
        return None

    def _sendto(self, call: SystemCall) -> int | None:
        self._note_lookup(call, call["buffer"])
        address = _read_address(call, call["address"], call["address_size"])
        try:
            self._require_allowed(call, address)
        except OSError:
            if call["flags"] & socket.MSG_FASTOPEN or not isinstance(address, _Endpoint):
                raise
            return call["size"]  # No sender relies on a datagram's arrival.
        return None

    def _sendmsg(self, call: SystemCall) -> None:
        for index in range(max(call["count"], 1)):
            message = call.suspended.read(call["message"] + index * _MESSAGE_BYTES, _MESSAGE.size)
            address, size, buffers = _MESSAGE.unpack(message)
            if (call.thread, call["socket"]) in self._dns_sockets:
                self._note_lookup(call, *struct.unpack("Q", call.suspended.read(buffers, 8)))
            self._require_allowed(call, _read_address(call, address, size))

    def _note_lookup(self, call: SystemCall, buffer: int) -> None:
        """If the call sends a DNS query, records its host name as blocked, and fails the call."""
        if (call.thread, call["socket"]) not in self._dns_sockets:
            return
        self._dns_sockets.remove((call.thread, call["socket"]))
        question, labels = call.suspended.read(buffer, 512)[_DNS_HEADER_BYTES:], []
        while question and (length := question[0]):
            labels.append(question[1 : 1 + length].decode("ascii", "replace"))
            question = question[1 + length :]
        host = ".".join(labels)
        if labels and labels[-1] != "arpa" and labels[0] != socket.gethostname().split(".")[0]:
            self._blocked.add("network", f"a connection to {host}")
        raise os_error(errno.ENETUNREACH)

    def _require_allowed(self, call: SystemCall, address: _Endpoint | str | None) -> None:
        if address is None or str(address) in self._destinations:
            return
        if isinstance(address, _Endpoint):
            if _is_this_host(address):
                if not (sockets := _sockets_on(address.port)):
                    raise os_error(errno.ECONNREFUSED)
                if all(name in self._destinations for name in sockets):
                    return
        elif not address.startswith("@"):
            entry = self._paths.resolve(call.thread, address)
            if not stat.S_ISSOCK(entry.mode):
                raise os_error(errno.ENOENT)
            if self._view.is_passthrough(entry) or entry.real.startswith(_SYSTEM_SERVICES):
                return
        self._blocked.add("network", f"a connection to {address}")
        raise os_error(errno.ENETUNREACH)


def _read_address(call: SystemCall, pointer: int, size: int) -> _Endpoint | str | None:
    """Reads a socket address from the caller's memory.

    A string is a Unix socket's path, or `@` and its abstract name. None means that the call has no
    destination.
    """
    if not pointer or size < 2:
        return None
    data = call.suspended.read(pointer, min(size, LONGEST_ADDRESS))
    family, port = int.from_bytes(data[:2], sys.byteorder), int.from_bytes(data[2:4], "big")
    if family == socket.AF_UNIX:
        name = os.fsdecode(data[2:])
        return f"@{name[1:]}" if name.startswith("\0") else name.partition("\0")[0] or None
    if family == socket.AF_INET and len(data) >= 8:
        return _Endpoint(ipaddress.IPv4Address(data[4:8]), port)
    if family == socket.AF_INET6 and len(data) >= 24:
        host = ipaddress.IPv6Address(data[8:24])
        return _Endpoint(host.ipv4_mapped or host, port)
    if family in _HARMLESS_FAMILIES:
        return None
    raise os_error(errno.EAFNOSUPPORT)


def _socket_name(call: SystemCall) -> str:
    return os.readlink(f"/proc/{call.thread}/fd/{call['socket']}")


def _is_this_host(endpoint: _Endpoint) -> bool:
    if endpoint.host.is_loopback or endpoint.host.is_unspecified:
        return True
    own = (about.address for addresses in psutil.net_if_addrs().values() for about in addresses)
    return str(endpoint.host) in own


def _sockets_on(port: int) -> list[str]:
    """The names of all sockets that take connections or datagrams at a port, whoever has them."""
    names = []
    for table in filter(os.path.exists, (f"/proc/net/{t}" for t in ("tcp", "tcp6", "udp", "udp6"))):
        with open(table) as rows:
            for _, local, _, state, *others in map(str.split, rows):
                if local.endswith(f":{port:04X}") and ("udp" in table or state == _TCP_LISTENING):
                    names.append(f"socket:[{others[5]}]")
    return names
