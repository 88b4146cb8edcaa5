"""Removes temporary folders in which a user's code has run."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import time
from pathlib import Path

_TRIES = 5


def remove(folder: Path | str) -> None:
    """Removes a folder, even if parts are read-only or a dying process is still writing to it."""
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
