"""Turns a spot into what a report shows: a place, the lines around it, and the part to mark."""

from __future__ import annotations

import ast
from pathlib import Path

from distcheck.adapters.user_code import notebooks, scripts
from distcheck.adapters.user_code.location import Location
from distcheck.reports.equiv.model import Source, Where

_AROUND = 3
_POSITIONS = {"x": 0, "optimizer": 0, "learning_rate": 0, "loss": 1}
"""Where the arguments stand that are often given without their names."""
_Extent = tuple[int, int, int, int]
"""The first line and byte, and the last line and the byte after it."""


def shown(spot: Location, remark: str) -> tuple[Where, Source | None]:
    """There is no source if the program has made the file itself."""
    lines = [line.rstrip("\r\n") for line in scripts.lines(spot.file)]
    if not 0 < spot.line <= len(lines):
        return Where(file=short(spot.file), line=spot.line), None
    number, start, last, stop = _extent(spot) or (spot.line, 0, spot.line + 1, 0)
    text = lines[number - 1]
    start = max(_characters(text, start), len(text) - len(text.lstrip()))
    stop = _characters(text, stop) if last == number else len(text.rstrip())
    cell: dict[str, int] = {}
    if notebooks.is_notebook(spot.file):
        cell["cell"], number = notebooks.cell_of(spot.file, number)
        lines = [line.rstrip("\n") for line in notebooks.cells(spot.file)[cell["cell"] - 1]]
    first = max(number - _AROUND, 1)
    source = Source(
        first=first,
        lines=lines[first - 1 : number + _AROUND],
        columns=(start, stop),
        function="" if spot.function.startswith("<") else spot.function,
        remark=remark,
    )
    return Where(file=short(spot.file), line=number, **cell), source


def short(file: str) -> str:
    path = Path(file)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _characters(text: str, length: int) -> int:
    """Python counts columns in the bytes of UTF-8."""
    return len(text.encode(errors="replace")[:length].decode(errors="ignore"))


def _extent(spot: Location) -> _Extent | None:
    """Of a call, the argument that is meant or else the function's name."""
    nodes = scripts.nodes(spot.file)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    if not spot.extent:
        named = [k for c in calls if c.lineno == spot.line for k in c.keywords]
        return next((_of(k) for k in named if k.arg == spot.argument), None)
    start, last, stop = spot.extent
    call = next((call for call in calls if _of(call)[2:] == (last, stop)), None)
    if not call or _of(call)[:2] > (spot.line, start):  # It only ends in one, as `a + f(b)` does.
        return spot.line, start, last, stop
    if argument := _argument(call, spot.argument):
        return _of(argument)
    ending = _of(call.func)[2:]
    if isinstance(call.func, ast.Attribute) and isinstance(call.func.value, ast.Call):
        return ending[0], ending[1] - len(call.func.attr.encode()), *ending
    return spot.line, start, *ending


def _argument(call: ast.Call, name: str) -> ast.keyword | ast.expr | None:
    named = next((keyword for keyword in call.keywords if name and keyword.arg == name), None)
    position = _POSITIONS.get(name, len(call.args))
    return named or next(iter(call.args[position:]), None)


def _of(node: ast.expr | ast.keyword) -> _Extent:
    return node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0
