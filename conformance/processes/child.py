"""How every child begins: it connects, enters any sandbox, and calls its entry."""

from __future__ import annotations

import os
import resource
import sys
import tempfile
import threading
import time

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.message import Message
from distcheck.conformance.processes import keeper, loopback, stacks
from distcheck.conformance.processes.channel import connect, decode
from distcheck.conformance.processes.messages import Hello, Refusal, Start
from distcheck.conformance.processes.sandbox import entering

START = "DISTCHECK_START"
"""The environment variable that holds the message `Start`. A launcher passes it on."""


def main() -> None:
    if START not in os.environ:
        sys.exit(f"The launcher must pass on the variable {START}. For Open MPI, add -x {START}")
    start = decode(os.environ.pop(START), Start)
    os.environ.update(start.variables)
    launchers_sockets = entering.sockets_of_parent() if start.launcher else []
    start = keeper.split_off(start) if start.address else start
    channel = connect(start)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    tempfile.tempdir = start.folder  # So that nothing is left behind by a crash.
    hello = Hello(pid=os.getpid(), keeper=start.keeper)  # If it gets a broker, that keeps this id.
    hello.why_no_sandbox = entering.why_impossible() if start.sandbox else ""
    if start.sandbox and not hello.why_no_sandbox:
        entering.enter(start.sandbox, start.shared_folder or start.folder, launchers_sockets)
    elif start.loopback_only:
        loopback.keep_to_loopback()
    stacks.offer(start.folder, hello.pid)
    sys.path += [path for path in start.path if path not in sys.path]
    if start.launcher:  # A scheduler's daemon may be our parent, out of the supervisor's reach.
        threading.Thread(target=_end_with, args=(start.folder,), daemon=True).start()

    channel.send(hello)
    try:
        try:
            start.entry.load()(channel)
        except CannotRun as error:
            channel.ask(Refusal(reason=str(error)), Message)  # To end now would look like a crash.
    except EOFError:
        os._exit(0)


def _end_with(folder: str) -> None:
    while os.path.isdir(folder):
        time.sleep(0.2)
    os._exit(1)
