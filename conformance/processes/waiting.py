"""Polls for something that is about to happen in another process."""

from __future__ import annotations

import time
from collections.abc import Callable

_MOST_SECONDS = 2


def wait_briefly(condition: Callable[[], bool], pause: float = 0.02) -> None:
    """Waits until `condition` holds, but for two seconds at most."""
    for _ in range(round(_MOST_SECONDS / pause)):
        if condition():
            return
        time.sleep(pause)
