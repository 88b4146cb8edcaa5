"""Keeps clusters off the network, unless they span several hosts, and finds their addresses.

TensorFlow's gRPC server listens on every interface, without authentication, whatever address it is
given. In a private network namespace, the only interface is a loopback that nobody else can reach.
Where there is no such namespace, `loopback` takes its place.
"""

from __future__ import annotations

import contextlib
import os
import socket
from typing import Any

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.subject import EVERYWHERE
from distcheck.conformance.processes import namespaces

SHARE_NETWORK = "DISTCHECK_SHARE_NETWORK"
"""The environment variable by which a user switches the network namespace off."""


def isolate() -> bool:
    """Moves this single-threaded process into a network namespace. Returns whether it could."""
    if os.environ.get(SHARE_NETWORK):
        return False
    if is_possible := namespaces.works(lambda: namespaces.unshare(network=True)):
        namespaces.unshare(network=True)
    return is_possible


def listen(on: str) -> tuple[socket.socket, tuple[str, int]]:
    """Returns a listener for other hosts, and the address that they are to be told."""
    try:
        listener = socket.create_server(("" if on == EVERYWHERE else on, 0), backlog=256)
    except OSError as error:
        raise CannotRun(f"cannot listen on {on}, which must be this host: {error}") from None
    return listener, (socket.gethostname() if on == EVERYWHERE else on, listener.getsockname()[1])


def own_address(to_the_controller: socket.socket) -> str:
    """Returns `HOST:PORT` of a free port, on the interface that leads to the controller."""
    is_local = to_the_controller.family == socket.AF_UNIX
    host = "127.0.0.1" if is_local else to_the_controller.getsockname()[0]
    return f"{host}:{free_ports(1)[0]}"


def free_ports(count: int) -> list[int]:
    """Returns ports that were free a moment ago. Another program may still take one first."""
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


def cluster_on(tasks: list[Any], ports: list[int]) -> dict[str, list[str]]:
    """Returns each job's addresses, as TF_CONFIG wants them."""
    cluster: dict[str, list[str]] = {}
    for (job, _), port in zip(tasks, ports, strict=True):
        cluster.setdefault(job, []).append(f"127.0.0.1:{port}")
    return cluster
