"""The part of a repro that ends a hang, unless someone is debugging it."""

from __future__ import annotations

import faulthandler
import os
import sys
import threading
import time
import traceback
from pathlib import Path

MOST_SECONDS = 60


class Watchdog:
    """Make it before the strategy or kernel is loaded, which may have a breakpoint too."""

    def __init__(self) -> None:
        self.is_debugged = False
        folder = os.environ.get("REPRO_FOLDER")
        self._sign = Path(folder, "debugged") if folder else None
        sys.addaudithook(self._hear)
        callers = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None)]
        if sys.gettrace() or sys.flags.inspect or "bdb" in callers or "pydevd" in sys.modules:
            self._stand_down()

    def start(self) -> None:
        faulthandler.enable()
        if not self.is_debugged:
            faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
            if self._sign:
                threading.Thread(target=self._follow, args=(self._sign,), daemon=True).start()

    def _hear(self, event: str, _: object) -> None:
        if event in ("builtins.breakpoint", "pdb.Pdb"):
            self._stand_down()

    def _stand_down(self) -> None:
        self.is_debugged = True
        faulthandler.cancel_dump_traceback_later()
        if self._sign:
            self._sign.touch()

    def _follow(self, sign: Path) -> None:
        """A rank that waits for one in a debugger does not hang either."""
        while not sign.exists():
            time.sleep(0.2)
        faulthandler.cancel_dump_traceback_later()
