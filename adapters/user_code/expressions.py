"""Finds the location of the expression that a frame is running, or of a function."""

from __future__ import annotations

import ast
import inspect
import itertools
import textwrap
from collections.abc import Callable
from dataclasses import replace
from types import FrameType

from distcheck.adapters.user_code.frames import is_users, written
from distcheck.adapters.user_code.location import Location


def of_frame(frame: FrameType, line: int | None = None, instruction: int | None = None) -> Location:
    """Where a frame is now, or where a traceback says that it was."""
    code = frame.f_code
    source = written(frame, line or frame.f_lineno)
    file, line, function = source.file, source.line, source.function
    extent = None
    if file == code.co_filename and hasattr(code, "co_positions"):
        index = (frame.f_lasti if instruction is None else instruction) // 2
        first, last, start, stop = next(itertools.islice(code.co_positions(), index, None))
        if first == line and last and start is not None and stop is not None:
            extent = start, last, stop
    return Location(file, line, function.removeprefix("tf__"), extent)


def of_function(function: object) -> Location:
    """The line at which a function of the user's begins, which is its first decorator's."""
    function = getattr(function, "python_function", function)
    code = getattr(inspect.unwrap(function) if callable(function) else None, "__code__", None)
    known = code is not None and is_users(code.co_filename)
    return Location(code.co_filename, code.co_firstlineno) if code and known else Location()


def of_only_return(function: Callable[..., object]) -> Location:
    """A function's `return` statement, if it has just one."""
    try:
        lines, first = inspect.getsourcelines(function)
        body = ast.parse(textwrap.dedent("".join(lines))).body[0]
    except (OSError, TypeError, SyntaxError):
        return Location()
    found = [node for node in getattr(body, "body", []) if isinstance(node, ast.Return)]
    spot = replace(of_function(function), function=getattr(function, "__name__", ""))
    return (
        replace(spot, line=first + found[0].lineno - 1) if spot and len(found) == 1 else Location()
    )
