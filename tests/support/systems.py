"""Makes this machine offer what other systems do. As a program: systems.py SYSTEM COMMAND..."""

import functools
import os
import platform
import subprocess
import sys

import pytest

from distcheck.conformance.processes import seccomp

_NAMESPACES = {"x86_64": [272, 165], "aarch64": [97, 40]}.get(platform.machine(), [])
"""The numbers of `unshare` and `mount`."""
_LANDLOCK = [444]
_LACKS = {
    "docker": _NAMESPACES,
    "without-landlock": _LANDLOCK,
    "bare": _NAMESPACES + _LANDLOCK,
}
_AS_A_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
"""Leaves root with no privilege, and with its files as that user's own."""
WITH_A_SANDBOX = ["plain", "docker", "without-landlock", "user", "user without-landlock"]


def require_a_sandbox():
    """Without one, `equiv` refuses a script."""
    prefix("plain")


def prefix(system):
    """What to put before a command. Skips the test if this machine offers too little."""
    words = []
    for name in system.split():
        if name == "user" and os.geteuid() == 0:
            words += _AS_A_USER
        elif name in _LACKS:
            words += [sys.executable, __file__, name]
    if system != "bare" and (reason := _why_no_sandbox(*words)):
        pytest.skip(f"as {system}, this machine has no sandbox: {reason}")
    return words


@functools.cache
def _why_no_sandbox(*words):
    module = "distcheck.conformance.processes.sandbox.entering"
    trial = f"import sys, {module} as e; sys.exit(e.why_impossible() or 0)"
    done = subprocess.run([*words, sys.executable, "-c", trial], capture_output=True, text=True)
    return done.stderr if done.returncode and "Traceback" not in done.stderr else ""


if __name__ == "__main__":
    os.close(seccomp.intercept([], disabled=_LACKS[sys.argv[1]]))
    os.execvp(sys.argv[2], sys.argv[2:])
