"""How a child enters the sandbox."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import sys
import tempfile

from distcheck.conformance.processes import broker, namespaces
from distcheck.conformance.processes.sandbox import (
    caches,
    calls,
    landlock,
    proxy_settings,
    read_only,
)
from distcheck.conformance.processes.sandbox.file_calls import FileCalls
from distcheck.conformance.processes.sandbox.network_calls import Destinations, NetworkCalls
from distcheck.conformance.processes.sandbox.paths import Paths
from distcheck.conformance.processes.sandbox.settings import BlockedList, Sandbox
from distcheck.conformance.processes.sandbox.view import View
from distcheck.conformance.processes.seccomp import SuspendedCall

_destinations: Destinations | None = None
"""Those of the sandbox that this process is in."""


@functools.cache
def why_impossible() -> str:
    """Says why this system offers no sandbox, or nothing if it offers one."""
    if sys.platform != "linux":
        return "it is not Linux"
    if not landlock.version() and not namespaces.works(lambda: read_only.enter([])):
        return "it offers neither Landlock (Linux 5.13) nor user namespaces"
    return broker.why_impossible()


def enter(sandbox: Sandbox, folder: str, launchers_sockets: list[str]) -> None:
    """Confines this process, which must have one thread. It goes on under another id.

    `folder` is temporary, and the same for all children that are to share a view.
    """
    global _destinations
    folder = os.path.realpath(folder)
    open_folders = [folder, *map(os.path.realpath, sandbox.open_folders)]
    if sandbox.fills_caches:
        open_folders += caches.existing(sandbox.program)
    _destinations = Destinations(folder)
    _destinations.add(*launchers_sockets)
    if sandbox.downloads is not None:
        _destinations.add(proxy_settings.use(sandbox.downloads, folder))
    os.environ["TFHUB_CACHE_DIR"] = caches.tensorflow_hub()  # Its default would follow TMPDIR.
    # Unlike the view, a real folder can hold Unix sockets and programs.
    os.environ["TMPDIR"] = tempfile.tempdir = f"{folder}/tmp"
    os.makedirs(tempfile.tempdir, exist_ok=True)

    (landlock.enter if landlock.version() else read_only.enter)(open_folders)

    view, blocked = View(folder, open_folders), BlockedList(folder)
    paths = Paths(view)
    handlers = FileCalls(view, paths, blocked).handlers()
    handlers |= NetworkCalls(sandbox, folder, view, paths, blocked).handlers()

    def decide(suspended: SuspendedCall) -> int | None:
        view.catch_up()
        call = calls.Call(suspended)
        return handlers[call.signature.job](call)

    broker.split_off(lambda: calls.install_filter(set(handlers)), decide)


def allow_connections(addresses: list[str]) -> None:
    """Lets this process reach the other ranks of its cluster, each at `HOST:PORT`."""
    if _destinations is not None:
        _destinations.add(*addresses)


def sockets_of_parent() -> list[str]:
    """A launcher's ranks may have to connect to it, as those of Open MPI do."""
    names = []
    for descriptor in glob.glob(f"/proc/{os.getppid()}/fd/*"):
        with contextlib.suppress(OSError):
            names.append(os.readlink(descriptor))
    return [name for name in names if name.startswith("socket:")]
