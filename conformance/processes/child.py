"""How every child begins: it makes its stacks visible, connects, and calls its entry."""

from __future__ import annotations

import os
import resource
import sys
import tempfile
import threading
import time

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.message import Message
from distcheck.conformance.processes import confinement, keeper, stacks
from distcheck.conformance.processes.channel import connect, decode
from distcheck.conformance.processes.messages import Hello, Refusal, Start

START = "DISTCHECK_START"
"""The environment variable that holds the message `Start`. A launcher passes it on."""


def main() -> None:
    if START not in os.environ:
        sys.exit(f"The launcher must pass on the variable {START}. For Open MPI, add -x {START}")
    start = decode(os.environ.pop(START), Start)
    os.environ.update(start.variables)
    start = keeper.split_off(start) if start.address else start
    channel = connect(start)
    confined = start.confinement and confinement.enter(start.confinement, str(os.getpid()))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    stacks.offer(start.folder)
    tempfile.tempdir = start.folder  # So that nothing is left behind by a crash.
    sys.path += [path for path in start.path if path not in sys.path]
    if start.launcher:  # A scheduler's daemon may be our parent, out of the supervisor's reach.
        threading.Thread(target=_end_with, args=(start.folder,), daemon=True).start()

    channel.send(Hello(pid=os.getpid(), confined=bool(confined), keeper=start.keeper))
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
