"""Finds the user's own lines: behind an exception, above a call, or in a process's dumped stack."""

from __future__ import annotations

import re
import sys
import sysconfig
import traceback
from pathlib import Path
from types import FrameType

from distcheck.adapters.user_code.location import Location

_ROOT = Path(__file__).parents[2]
_MACHINERY = (f"{_ROOT}/adapters/", f"{_ROOT}/conformance/", "<")
_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), f"{_ROOT}/reference/")
_GENERATED = "__autograph_generated_file"
_QUOTED = re.compile(r'File "([^"]+)", line (\d+),?(?: in (.*))?')


def is_users(file: str) -> bool:
    """Whether a file is neither distcheck's, nor Python's, nor that of an installed package."""
    return not (
        file.startswith(_MACHINERY + _LIBRARIES) or "-packages/" in file or _GENERATED in file
    )


def users_line(frames: list[Location]) -> Location:
    """Returns the innermost frame that is the user's. Lists of frames have the outermost first."""
    return next((frame for frame in reversed(frames) if is_users(frame.file)), Location())


def calling_line() -> Location:
    """The user's line that has led to this call."""
    return users_line(stack())


def stack() -> list[Location]:
    return [written(*entry) for entry in traceback.walk_stack(sys._getframe())][::-1]


def trail(frames: list[Location]) -> list[Location]:
    """The frames worth showing: the check's and the subject's, and the one where it all ended."""
    shown = [
        frame
        for frame in frames
        if not (frame.file.startswith(_MACHINERY) or "/importlib/" in frame.file)
        or frame.file.startswith(f"{_ROOT}/conformance/checks/")
    ]
    return [frame for frame in shown[:-1] if "/tensorflow/" not in frame.file] + shown[-1:]


def describe(error: BaseException) -> str:
    """Names an exception and the user's last line before it."""
    where = users_line(of_error(error))
    return f"{type(error).__name__}: {error}" + f" (at {where})" * bool(where)


def of_error(error: BaseException) -> list[Location]:
    frames = [written(*entry) for entry in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(Location(error.filename, error.lineno or 0, "<module>"))
    return frames


def quoted_in(text: str) -> list[Location]:
    """The frames that a text quotes, as TensorFlow's messages do to say where an op was made."""
    return [Location(file, int(line), function) for file, line, function in _QUOTED.findall(text)]


def of_dump(stacks: str) -> list[Location]:
    """From faulthandler's dump: the first thread that is in the user's code, or else the last."""
    threads = [quoted_in(thread)[::-1] for thread in re.split(r"(?i)thread 0x", stacks)]
    return next(filter(users_line, threads), threads[-1])


def written(frame: FrameType, line: int) -> Location:
    """Where a frame's code was written, also if AutoGraph has rewritten it since."""
    file = frame.f_code.co_filename
    caller: FrameType | None = frame if _GENERATED in file else None
    while caller and "converted_f" not in caller.f_locals:
        caller = caller.f_back
    origins = getattr(caller.f_locals["converted_f"], "ag_source_map", {}) if caller else {}
    if origin := origins.get((file, line)):
        file, line = origin.loc.filename, origin.loc.lineno
    return Location(file, line, frame.f_code.co_name)
