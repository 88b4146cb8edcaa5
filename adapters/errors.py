"""The errors that pass between the parts of distcheck, and help in wording them."""

from __future__ import annotations

import difflib
import errno
import signal
from collections.abc import Iterable

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The codes of an OSError that say that a disk, or the user's share of it, is full."""


class CannotRun(Exception):
    """The run cannot go on, through no fault of the subject. The message is for the user."""


class HostLost(CannotRun):
    """A host of a cluster cannot be reached, which says nothing of the subject."""


class NoSandbox(CannotRun):
    """A program must run in the sandbox, and the system offers none."""


class SupervisorKilled(CannotRun):
    """Something outside distcheck has killed the process from which all workers descend."""


class ProcessLost(Exception):
    """A process gave no answer within `seconds`, or ended with `code`: minus a signal's number."""

    def __init__(
        self, stacks: str, *, seconds: float = 0, code: int | None = None, by_launcher: bool = False
    ) -> None:
        """A launcher reports a rank's signal as its own exit code, plain or with 128 added."""
        self.stacks, self.seconds, self.hung = stacks, seconds, code is None
        reported = (signal.SIGKILL, 128 + signal.SIGKILL) if by_launcher else ()
        self.was_killed = code in (-signal.SIGKILL, *reported)
        """Whether it was ended from outside, as by an administrator or for lack of memory."""
        self.how = meaning = f"exit code {code}"
        if code and code < 0:
            self.how = signal.Signals(-code).name
            meaning = f"{self.how}, {signal.strsignal(-code)}"
        hung = f"no answer within {round(seconds, 1):g} s"
        super().__init__(hung if self.hung else f"the process died ({meaning})")


def is_of_a_kill(error: BaseException) -> bool:
    """Whether an error was raised from the loss of a process that something outside has killed."""
    return isinstance(error.__cause__, ProcessLost) and error.__cause__.was_killed


class OutOfStepError(BaseException):
    """Another rank has left the check. Not an `Exception`, which a check might catch."""


class BadProgram(Exception):
    """`equiv` cannot check the program as it is. The message is for its author."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that names the nearest of `known`, or nothing."""
    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]}?" if nearest else ""
