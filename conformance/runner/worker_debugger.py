"""pdb inside a worker. The worker has no terminal, so it talks to the user through its channel."""

from __future__ import annotations

import contextlib
import io
import pdb
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, TracebackType
from typing import Any

from distcheck.adapters.errors import OutOfStepError
from distcheck.adapters.message import Message
from distcheck.adapters.user_code import frames, libraries
from distcheck.conformance.processes.channel import Channel
from distcheck.conformance.runner import messages
from distcheck.conformance.suite.encoding import same
from distcheck.conformance.suite.records import Observation
from distcheck.conformance.suite.trial import Trial
from distcheck.reports.suite.model import Difference

_NOT_STEPPED_INTO = ("distcheck.conformance.processes.*", "distcheck.conformance.runner.*")
_NOT_OF_INTEREST = (
    *("distcheck", "tensorflow", "keras", "tf_keras", "numpy"),
    *(libraries.STANDARD_LIBRARY, libraries.NO_FILE),
)
_one_at_a_time = threading.RLock()


def catch_breakpoints(channel: Channel) -> None:
    """Has `pdb.set_trace()`, and so `breakpoint()`, ask the controller whether to stop."""

    def set_trace(*, header: str | None = None, **_: object) -> None:
        caller = sys._getframe(1)
        where = frames.as_written(caller, caller.f_lineno)
        if _may_open(channel, messages.Stopped(breakpoint=f"{where.file}:{where.line}")):
            debugger = _Pdb(channel)
            if header:
                debugger.message(header)
            debugger.set_trace(caller)

    pdb.set_trace = set_trace


def stop_stepping() -> None:
    """Leaves the debugger, if the user has stepped past the end of their case or factory."""
    if isinstance(getattr(sys.gettrace(), "__self__", None), _Pdb):
        sys.settrace(None)


def post_mortem(error: BaseException, channel: Channel) -> None:
    """Opens the debugger on the frames of an exception, if the controller has a terminal."""
    stop_stepping()
    if _may_open(channel, messages.Stopped()):
        debugger = _Pdb(channel)
        debugger.message("".join(traceback.format_exception_only(error)).strip())
        debugger.inspect(None, error.__traceback__)


def stopping_at_failure(
    check: Callable[[Trial], None], differences: Sequence[Difference], channel: Channel
) -> Callable[[Trial], None]:
    """Returns `check`, with a stop at its first wrong claim, and at an exception that escapes it.

    `differences` are those of an earlier attempt. They tell which claims the twin has refuted.
    """

    def is_wrong(seen: Observation) -> bool:
        if "expected" in seen:
            return not same(seen["got"], seen["expected"], seen.get("bound", 0.0))
        return any(seen.get("label") == d.label and same(seen["got"], d.got) for d in differences)

    class Claims(list[Observation]):
        def append(self, seen: Observation) -> None:
            is_first = is_wrong(seen) and not any(map(is_wrong, self))
            super().append(seen)
            if is_first and _may_open(channel, messages.Stopped()):
                _Pdb(channel).inspect(sys._getframe(1), None)

    def stopping(t: Trial) -> None:
        t.observations = Claims()
        try:
            check(t)
        except OutOfStepError:  # The rank that has left is the one to look at.
            raise
        except BaseException as error:
            post_mortem(error, channel)
            raise

    return stopping


def _may_open(channel: Channel, stop: messages.Stopped) -> bool:
    return channel.ask(stop, messages.OpenDebugger).allowed


class _Streams(io.TextIOBase):
    """The debugger's input and output. What it has written goes out with its next prompt."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._written = channel, ""

    def write(self, text: str) -> int:
        self._written += text
        return len(text)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        text, self._written = self._written, ""
        return self._channel.ask(messages.Prompt(text=text), messages.Typed).line


class _Pdb(pdb.Pdb):
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        streams: Any = _Streams(channel)
        self._streams = streams
        super().__init__(stdin=streams, stdout=streams, skip=_NOT_STEPPED_INTO, nosigint=True)
        self._chooses_frame = False

    def inspect(self, frame: FrameType | None, trace: TracebackType | None) -> None:
        """Opens on a live stack or a traceback, in the innermost frame of the strategy or check."""
        self.reset()
        self._chooses_frame = True
        self.interaction(frame, trace)

    def setup(self, f: FrameType | None, tb: TracebackType | None) -> None:
        super().setup(f, tb)
        files = [frame.f_code.co_filename for frame, _ in self.stack]
        if self._chooses_frame and (
            found := [i for i, x in enumerate(files) if _is_of_interest(x)]
        ):
            self.curindex = found[-1]
            self.curframe = self.stack[self.curindex][0]
            if sys.version_info < (3, 14):
                self.curframe_locals = self.curframe.f_locals

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        with _one_at_a_time, self._as_standard_streams():
            super().interaction(frame, traceback)

    @contextlib.contextmanager
    def _as_standard_streams(self) -> Iterator[None]:
        """For the commands that ignore the debugger's own streams, such as `interact`."""
        before = sys.stdin, sys.stdout, sys.stderr
        sys.stdin = sys.stdout = sys.stderr = self._streams
        try:
            yield
        finally:
            sys.stdin, sys.stdout, sys.stderr = before

    def do_quit(self, arg: str) -> None:
        """q(uit): Ends the run."""
        self._channel.ask(messages.QuitDebugger(), Message)  # No answer comes.

    def do_run(self, arg: str) -> None:
        """A case cannot be restarted here."""
        self.error("a case cannot be restarted here: quit, and run again with --lf")

    do_q = do_exit = do_EOF = do_quit
    do_restart = do_run


def _is_of_interest(file: str) -> bool:
    """Whether a file is a check's or a strategy's, which may be an installed package."""
    return frames.is_in(file, frames.OUR_CHECKS) or not frames.is_in(file, *_NOT_OF_INTEREST)
