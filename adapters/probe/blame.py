"""Finds the user's own line behind an exception or a call."""

from __future__ import annotations

import re
import sys
import sysconfig
import textwrap
import traceback
from pathlib import Path
from types import FrameType

_MESSAGE_LENGTH = 400
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_LIBRARIES = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    *(f"{Path(__file__).parents[2] / name}/" for name in ("adapters", "conformance")),
    "<",
)


def is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES) and "-packages/" not in filename


def _place(frame: FrameType, line: int) -> str:
    """Returns `FILE:LINE` for a frame of the user's, also through AutoGraph's rewriting."""
    filename = frame.f_code.co_filename
    if "__autograph_generated_file" not in filename:
        return f"{filename}:{line}" if is_users(filename) else ""
    caller: FrameType | None = frame
    while caller and "converted_f" not in caller.f_locals:
        caller = caller.f_back
    origins = getattr(caller.f_locals["converted_f"], "ag_source_map", {}) if caller else {}
    origin = origins.get((filename, line))
    return (
        f"{origin.loc.filename}:{origin.loc.lineno}"
        if origin and is_users(origin.loc.filename)
        else ""
    )


def calling_line() -> str:
    places = (_place(*entry) for entry in traceback.walk_stack(sys._getframe()))
    return next(filter(None, places), "")


def describe(error: BaseException, fallback: str) -> str:
    """Names an exception, with the user's last line before it, or else with `fallback`."""
    places = [_place(*entry) for entry in traceback.walk_tb(error.__traceback__)]
    # TensorFlow tells in the text where an op was made, or where traced code went wrong.
    text = str(getattr(error, "message", None) or error)
    quoted = [f"{name}:{line}" for name, line in _FRAME.findall(text) if is_users(name)]
    if isinstance(error, SyntaxError):
        quoted, text = [f"{error.filename}:{error.lineno}"], error.msg
    where = [fallback, *filter(None, places), *quoted][-1]
    return f"{type(error).__name__}: {_gist(text, type(error).__name__)} (at {where})"


def _gist(text: str, kind: str) -> str:
    """Drops the stack, the node names and the colours from a message."""
    text = re.sub(r"\x1b\[\d+m|\{\{[^}]*\}\}|\[\[.*\]\]|\[Op:.*", "", text)
    if "in user code:" in text:
        text = text.rpartition(f"\n    {kind}: ")[2]
    elif frames := list(_FRAME.finditer(text)):
        text = text[frames[-1].end() :].partition("\n")[2]
    text = re.split(r"(?:Call a|A)rguments received by", text)[0]
    text = re.sub(r"(?s), numpy=.*?\)>|\d+ root error\(s\) found.|\(1\) [A-Z_]+:.*", "", text)
    return textwrap.shorten(text, _MESSAGE_LENGTH, placeholder=" ...")


def is_ours(error: BaseException) -> bool:
    """Whether the probe itself raised it, and so it says nothing of the program."""
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    own = Path(frame.f_code.co_filename)
    # A wrapper raises what the user's call of a function with wrong arguments would.
    return own.parent == Path(__file__).parent and own.stem in ("side", "fit", "batches")


def passed_through(error: BaseException, function: str) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_name == function for frame, _ in frames)
