"""What befalls the sides from outside the program: kills, hangs, and what the sandbox blocks."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from distcheck.adapters.errors import ProcessLost
from distcheck.conformance.equiv.no_verdict import NoVerdict
from distcheck.conformance.processes import stacks
from distcheck.conformance.processes.sandbox.settings import Blocked
from distcheck.reports.common.text import first_few

_MOST_KILLS = 2
"""A program whose process is killed more often than this brings that about itself."""
_OPTION_THAT_ALLOWS = {"network": "--network", "files": "--no-sandbox"}


class StartOver(Exception):
    """A process was killed from outside, so the comparison must begin again."""


class Incidents:
    """The kills, hangs and blocked calls of one comparison, through all its attempts."""

    def __init__(self) -> None:
        self.kills = 0
        self.has_hung = False
        self._blocked: dict[Blocked, bool] = {}
        """All that the sandbox has blocked, and whether it did so on a baseline too."""
        self._kills_for_memory = _kills_for_memory()

    def rule_out_mishap(self, lost: ProcessLost) -> None:
        """Raises StartOver or NoVerdict if the process was lost through no fault of the program."""
        if lost.hung and stacks.is_in_garbage_collector(lost.stacks):
            # TensorFlow can deadlock as it frees an iterator, and distcheck decides when it does.
            raise NoVerdict(
                "cannot-run",
                f"a process stalled while Python was collecting garbage ({lost}). That says "
                "nothing of the program, so try again",
            )
        self.has_hung |= lost.hung
        if lost.was_killed:
            self.start_over()

    def start_over(self) -> None:
        """Counts a kill, and raises StartOver unless there have been too many."""
        self.kills += 1
        if self.kills <= _MOST_KILLS:
            raise StartOver
        if _kills_for_memory() > self._kills_for_memory:
            raise NoVerdict(
                "cannot-run",
                f"its processes were killed {self.kills} times, as the system ran out of memory. "
                "Both sides run on this machine at once",
            )

    def note_blocked(self, blocked: list[Blocked], *, on_a_baseline: bool) -> None:
        for item in blocked:
            self._blocked[item] = on_a_baseline or self._blocked.get(item, False)

    def never_on_a_baseline(self, blocked: list[Blocked]) -> list[Blocked]:
        return [item for item in blocked if not self._blocked[item]]

    def notes(self) -> list[str]:
        notes = []
        if self._blocked:
            notes.append(f"The sandbox blocked {_listed(list(self._blocked))}.")
        if 0 < self.kills <= _MOST_KILLS:
            notes.append("A process was killed from outside, so the comparison was started again.")
        return notes


def blocked_by_the_sandbox(blocked: list[Blocked], consequence: str) -> NoVerdict:
    """Words the failure of a program that the sandbox has kept from something."""
    options = " or ".join(sorted({_OPTION_THAT_ALLOWS[item.needs] for item in blocked}))
    return NoVerdict(
        "blocked",
        f"the sandbox blocked {_listed(blocked)}, and then {consequence.removesuffix('.')}. If the "
        f"program needs what was blocked, and that does no harm, give {options}",
    )


def _listed(blocked: list[Blocked]) -> str:
    """Names the latest few, which are the likeliest to matter."""
    names = list(dict.fromkeys(item.what for item in blocked))
    return first_few([*names[-3:], *names[:-3]], most=3)


def _kills_for_memory() -> int:
    """How many processes Linux has killed for lack of memory since it started."""
    with contextlib.suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0
