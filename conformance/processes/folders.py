"""Removes the temporary folders in which users' code has been at work."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import time
from pathlib import Path

_TRIES = 5


def remove(folder: Path | str) -> None:
    """The code may have made a folder read-only, or may still be writing while it is ended."""
    for _ in range(_TRIES):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.lexists(folder):
            return
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, stat.S_IRWXU)
        time.sleep(0.05)
