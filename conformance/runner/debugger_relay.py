"""Connects the debugger in a worker to the user's terminal."""

from __future__ import annotations

import contextlib
import importlib
import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.message import Message
from distcheck.adapters.subjects.subject import Subject
from distcheck.conformance.processes.channel import Deadline
from distcheck.conformance.processes.children import Child, Children
from distcheck.conformance.runner import messages
from distcheck.conformance.suite.cases import Case
from distcheck.reports.common.text import printable


class DebuggerQuit(CannotRun):
    """The user has quit the debugger, which ends the run."""

    def __init__(self) -> None:
        super().__init__("you have quit the debugger")


class _CtrlCError(Exception):
    """Ctrl-C at the prompt, which only drops the line. SIGTERM still ends the run."""


class Terminal:
    """The standard input and output of a run with `--pdb`."""

    def __init__(
        self, uncaptured: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    ) -> None:
        """`uncaptured` gets the streams back from a test framework for a while."""
        self._uncaptured = uncaptured
        self._awaited: tuple[Subject, Case] | None = None
        self._started: set[Subject] = set()

    def await_case(self, subject: Subject, case: Case) -> None:
        self._awaited = subject, case

    def stops_in(self, subject: Subject, case: Case | None) -> bool:
        """Whether to stop at breakpoints in an attempt at `case`, or with None, in a start.

        Only the first start counts, and the first attempt at the awaited case. The user has not
        asked for prerequisites and repeats, and would see the same stop again and again.
        """
        if case is None:
            is_first = subject not in self._started
            self._started.add(subject)
            return is_first
        if is_awaited := self._awaited == (subject, case):
            self._awaited = None
        return is_awaited

    def say(self, text: str) -> None:
        with self._uncaptured():
            print(printable(text), flush=True)

    def ask(self, text: str) -> str:
        """Shows `text`, which ends in a prompt, and returns a line, or "" at the end of input."""
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # It gives `input` editing and a history.
        lines, newline, prompt = printable(text).rpartition("\n")
        with self._uncaptured():
            print(lines, end=newline, flush=True)
            while True:
                try:
                    with _own_ctrl_c():
                        return f"{input(prompt)}\n"
                except _CtrlCError:
                    print()
                except (EOFError, OSError, RuntimeError):  # The last, if there is no stdin.
                    print()
                    return ""


@contextlib.contextmanager
def _own_ctrl_c() -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _CtrlCError

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, interrupt))
        yield


class Relay:
    """Receives a group's messages during one start or case, and serves those of a debugger.

    The first process to stop gets the debugger. The others go on, so that it can step over a
    collective.
    """

    def __init__(
        self, children: Children, terminal: Terminal | None, title: str, stops_at_breakpoints: bool
    ) -> None:
        self._children, self._terminal, self._title = children, terminal, title
        self._stops_at_breakpoints = stops_at_breakpoints
        self._log_start = children.log_size()
        self.debugged: Child | None = None

    def receive(self, senders: list[Child], deadline: Deadline) -> tuple[Child, Message]:
        """Returns the next message that is not a debugger's.

        `deadline` stands still for as long as the debugged process is among `senders`.
        """
        while True:
            limit = Deadline(math.inf) if self.debugged in senders else deadline
            child, message = self._children.receive_from_any(senders, Message, limit)
            if isinstance(message, messages.Stopped):
                child.channel.send(messages.OpenDebugger(allowed=self._opens(child, message)))
            elif isinstance(message, messages.Prompt) and self._terminal:
                line = self._terminal.ask(self._new_output() + message.text)
                child.channel.send(messages.Typed(line=line))
            elif isinstance(message, messages.QuitDebugger):
                raise DebuggerQuit
            else:
                return child, message

    def _opens(self, child: Child, stop: messages.Stopped) -> bool:
        if not self._terminal:
            if stop.breakpoint:
                raise CannotRun(
                    f"there is a breakpoint at {stop.breakpoint}. To stop there, use "
                    "`distcheck run --pdb` or `pytest --pdb`, without xdist"
                )
            return False
        if self.debugged not in (None, child) or (
            stop.breakpoint and not self._stops_at_breakpoints
        ):
            return False
        self.debugged = child
        what = "a breakpoint" if stop.breakpoint else "the failure"
        self._terminal.say(
            f"\nDebugging {self._title}, at {what} in {child}. `c` goes on, `q` quits."
        )
        return True

    def _new_output(self) -> str:
        """What the group has printed since the last prompt."""
        start, self._log_start = self._log_start, self._children.log_size()
        output = self._children.log(start)
        return f"{output}\n" if output else ""
