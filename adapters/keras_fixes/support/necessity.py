"""Finds out whether the installed Keras still has the fault of a fix that no longer fits it.

The suite's own cases show that. They run in other processes, since the job may still have devices
or a cluster to configure. That takes up to a minute, so the answer is kept on disk.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
import sys
from importlib import util
from pathlib import Path

_PROBE = "distcheck.conformance.runner.keras_fault"
_SECONDS = 900
_MENDED, _SHOWS = "mended", "shows"


def why_needed(fix: str) -> str:
    """Returns nothing only if the fault has been seen to be gone."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "distcheck")
    kept = cache / f"{fix}-{_fingerprint()}"
    answer = kept.read_text() if os.path.isfile(kept) else ""
    if answer not in (_MENDED, _SHOWS):
        answer = _probe(fix)
        if answer not in (_MENDED, _SHOWS):
            return f"it could not be shown that its fault is gone ({answer})"
        with contextlib.suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
            kept.write_text(answer)
    return "its fault still shows" if answer == _SHOWS else ""


def _probe(fix: str) -> str:
    """Returns the probe's answer, or the last line of its error."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-m", _PROBE, fix]
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, errors="replace", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]


def _fingerprint() -> str:
    """Changes with any line of Keras, and with TensorFlow's version."""
    import tensorflow as tf

    spec, digest = util.find_spec("keras"), hashlib.sha256(tf.__version__.encode())
    assert spec and spec.origin
    for source in sorted(Path(spec.origin).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
