"""The start of every child: it connects, enters its sandbox if any, and calls its entry point."""

from __future__ import annotations

import os
import resource
import sys
import tempfile
import threading
import time

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.message import Message
from distcheck.conformance.processes import host_agent, loopback, stacks
from distcheck.conformance.processes.channel import connect, decode
from distcheck.conformance.processes.messages import ErrorReply, Hello, Start
from distcheck.conformance.processes.sandbox import entering

START = "DISTCHECK_START"
"""The environment variable that holds the message `Start`. A launcher passes it on."""


def main() -> None:
    if START not in os.environ:
        sys.exit(f"The launcher must pass on the variable {START}. For Open MPI, add -x {START}")
    start = decode(os.environ.pop(START), Start)
    os.environ.update(start.variables)
    launcher_sockets = entering.sockets_of_parent() if start.launcher else []
    if start.address:
        start = host_agent.fork_worker(start)
    channel = connect(start)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    tempfile.tempdir = start.folder  # So that nothing is left behind by a crash.
    # If this process forks under a broker below, the broker keeps this pid and forwards signals.
    hello = Hello(pid=os.getpid(), agent_id=start.agent_id)
    if start.sandbox:
        hello.why_no_sandbox = entering.why_impossible()
    if start.sandbox and not hello.why_no_sandbox:
        entering.enter(start.sandbox, start.shared_folder or start.folder, launcher_sockets)
    elif start.loopback_only:
        loopback.restrict_to_loopback()
    stacks.enable_dumps(start.folder, hello.pid)
    sys.path += [path for path in start.path if path not in sys.path]
    if start.launcher:  # A scheduler's daemon may be our parent, out of the supervisor's reach.
        threading.Thread(target=_exit_when_removed, args=(start.folder,), daemon=True).start()

    channel.send(hello)
    try:
        try:
            start.entry.load()(channel)
        except CannotRun as error:
            # Wait to be killed, since exiting now would look like a crash.
            channel.ask(ErrorReply(reason=str(error)), Message)
    except EOFError:
        os._exit(0)


def _exit_when_removed(folder: str) -> None:
    """Ends this process once the run's temporary folder is gone, and so the run is over."""
    while os.path.isdir(folder):
        time.sleep(0.2)
    os._exit(1)
