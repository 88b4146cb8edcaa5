"""Checks that show where their ranks are, or that keep one of them waiting."""

import socket
import time
from pathlib import Path

from distcheck.conformance import check


@check("far.hosts", modes=["eager"])
def hosts(t):
    """Each rank is on a host of its own."""
    t.expect(t.exchange(socket.gethostname()), ["a", "b", "c"])


@check("far.waits", modes=["eager"], after=["far.hosts"])
def waits(t):
    """The rank on the host b ends when there is a file `go`."""
    Path("waiting").touch()
    while socket.gethostname() == "b" and not Path("go").exists():
        time.sleep(0.05)
    t.expect(t.replicas, 3)
