"""Says what an exception in a program means, and whose it is."""

from __future__ import annotations

import contextlib
import inspect
import re
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from distcheck.adapters.user_code.frames import of_error, quoted_in, users_line
from distcheck.adapters.user_code.location import Location

_MESSAGE_LENGTH = 400
_PROBE, _NUMPY = f"{Path(__file__).parent}/", f"{Path(np.__file__).parent}/"
_PYTHON = sysconfig.get_path("stdlib")
_FROM_THE_PROGRAM, _OF_A_WRONG_CALL = "_distcheck_from_the_program", "_distcheck_of_a_wrong_call"
"""The attributes with which an exception is marked on its way."""
_QUOTED_TRACEBACK = "Traceback (most recent call last)"
_ADVICE = re.compile(r"(?i)\b(please|instead|make sure|ensure|consider|should|must|try|use)\b")
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def describe(error: BaseException, fallback: Location | str) -> str:
    """Names an exception, with the user's last line before it, or else with `fallback`."""
    text = str(getattr(error, "message", None) or error)
    if isinstance(error, SyntaxError):
        text = error.msg
    where = users_line(of_error(error) + quoted_in(text)) or fallback
    return f"{type(error).__name__}: {_gist(text, type(error).__name__)} (at {where})"


def _gist(text: str, kind: str) -> str:
    """Drops the stack, the node names and the colours from a message."""
    text = re.sub(r" for '\{\{node [^']*'", "", text)
    text = re.sub(r"\x1b\[\d+m|\{\{[^}]*\}\}|\[\[.*\]\]|\[Op:.*", "", text)
    if "in user code:" in text:
        text = text.rpartition(f"\n    {kind}: ")[2]
    elif frames := list(_FRAME.finditer(text)):
        text = text[frames[-1].end() :].partition("\n")[2]
    text = re.split(r"(?:Call a|A)rguments received by| and with computed input tensors", text)[0]
    text = re.sub(r"(?s), numpy=.*?\)>|\d+ root error\(s\) found.|\(1\) [A-Z_]+:.*", "", text)
    return _shortened(" ".join(text.split()))


def _shortened(text: str) -> str:
    """TensorFlow's advice comes last, so the middle of a long message is what goes."""
    sentences = re.split(r"(?<=[.!?]) (?=[A-Z`])", text)
    advice = [sentence for sentence in sentences[1:] if _ADVICE.search(sentence)]
    if len(text) <= _MESSAGE_LENGTH or not advice:
        return textwrap.shorten(text, _MESSAGE_LENGTH, placeholder=" ...")
    kept = (sentences[0], " ".join(advice))
    return " ... ".join(textwrap.shorten(part, _MESSAGE_LENGTH, placeholder="") for part in kept)


@contextlib.contextmanager
def running_the_program() -> Iterator[None]:
    """Goes around each call into the program. An exception from anywhere else is distcheck's."""
    try:
        yield
    except BaseException as error:
        vars(error)[_FROM_THE_PROGRAM] = True
        raise


def excuse_a_wrong_call(
    error: TypeError, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """A wrapper raises in the place of `function` if the program's arguments do not fit that."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        vars(error)[_OF_A_WRONG_CALL] = True


def is_ours(error: BaseException) -> bool:
    """Whether distcheck's own code is at fault, so that the error says nothing of the program.

    While the program runs, that is so if the probe's code raised it, by itself or through Python's
    library or NumPy. If TensorFlow has called that code, it quotes the frames in its own error.
    """
    if not vars(error).get(_FROM_THE_PROGRAM):
        return True
    if vars(error).get(_OF_A_WRONG_CALL):
        return False
    frames = of_error(error)
    if _QUOTED_TRACEBACK in str(error):
        frames += quoted_in(str(error).rpartition(_QUOTED_TRACEBACK)[2])
    files = [frame.file for frame in frames if not _is_a_tool(frame.file)]
    return files[-1].startswith(_PROBE)


def our_line(error: BaseException) -> str:
    """The probe's last line before an exception, for a report of the fault."""
    ours = [str(frame) for frame in of_error(error) if frame.file.startswith(_PROBE)]
    return ours[-1].replace(_PROBE, "probe/")


def _is_a_tool(file: str) -> bool:
    is_python = file.startswith((_PYTHON, "<")) and "-packages/" not in file
    return is_python or file.startswith(_NUMPY)


def passed_through(error: BaseException, function: str) -> bool:
    return any(frame.function == function for frame in of_error(error))
