"""Jupyter notebooks as Python: the code cells one after another, with no magics but `%cd`."""

from __future__ import annotations

import ast
import functools
import os
import re
import shlex
from typing import Any

from distcheck.adapters.errors import CannotRun

_MAGIC = re.compile(r"(\s*)(?:[\w, ]+=\s*)?[%!?]|(\s*)[\w.]+\?+\s*$")
_TIMED = re.compile(r"^(\s*)%time\s+(?=\S)")
_PYTHON_CELLS = ("%%time", "%%capture", "%%prun")
_CHANGES_FOLDER = re.compile(r"^(\s*)%cd\b(.*)")
_VARIABLE = re.compile(r"\$(\w+)|\$?\{(\w+)\}")
_MOST_BYTES = 256 << 20


def is_notebook(file: str) -> bool:
    return file.lower().endswith(".ipynb")


@functools.cache
def cells(file: str) -> list[list[str]]:
    """Returns each cell's lines. One that is not Python has none."""
    import nbformat  # It takes a while, and most programs are no notebooks.

    try:
        if os.path.getsize(file) > _MOST_BYTES:
            raise CannotRun(f"{file} is larger than the limit of {_MOST_BYTES >> 20} MiB")
        with open(file, encoding="utf-8-sig") as stream:
            notebook = nbformat.convert(nbformat.reader.read(stream), 4)  # type: ignore[no-untyped-call]
        return [_python(cell.source) if cell.cell_type == "code" else [] for cell in notebook.cells]
    except (RecursionError, MemoryError):  # The second is how Python's parser says the same.
        raise CannotRun(f"{file} has JSON or code that is nested too deeply to be read") from None
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError) as error:
        raise CannotRun(f"{file} is not a notebook: {str(error).splitlines()[0]}") from None


def cell_of(file: str, line: int) -> tuple[int, int]:
    """Returns the cell that a line of the joined cells is in, or 0, and its number there."""
    for number, cell in enumerate(cells(file), 1):
        if line <= len(cell):
            return number, line
        line -= len(cell)
    return 0, line


def place(file: str, line: int) -> str:
    """Names a line of the joined cells as the notebook's author sees it."""
    cell, line = cell_of(file, line)
    return f"{file}, cell {cell}, line {line}" if cell else file


def _python(source: str) -> list[str]:
    """A line is taken for a magic only if Python stumbles over it: `% 2` may continue another."""
    lines = [f"{line}\n" for line in re.split(r"\r\n?|\n", source)]
    if source.lstrip().startswith("%%") and not source.lstrip().startswith(_PYTHON_CELLS):
        return []
    while (index := _first_error(lines)) is not None and (magic := _MAGIC.match(lines[index])):
        if _TIMED.match(lines[index]):
            lines[index] = _TIMED.sub(r"\1", lines[index])
            continue
        if cd := _CHANGES_FOLDER.match(lines[index]):
            lines[index] = f"{cd[1]}cd_magic({cd[2].strip()!r}, vars())\n"
            continue
        end = index
        while lines[end].rstrip().endswith("\\") and end + 1 < len(lines):
            end += 1
        above = "".join(line.partition("#")[0] for line in lines[:index]).rstrip()
        indent = magic[1] or magic[2] or ""
        lines[index : end + 1] = ["\n"] * (end + 1 - index)
        if above.endswith(":"):  # The block must not become empty.
            lines[index] = f"{indent}pass\n"
    return lines


def cd_magic(argument: str, names: dict[str, Any]) -> None:
    """Acts as `%cd` does in IPython, which fills in `$name` and `{name}`, and raises nothing."""
    argument = _VARIABLE.sub(lambda match: str(names.get(match[1] or match[2], match[0])), argument)
    path = argument.removeprefix("-q").strip()
    try:
        os.chdir(os.path.expanduser(" ".join(shlex.split(path, comments=True)) or "~"))
    except (OSError, ValueError) as error:
        print(error)


def _first_error(lines: list[str]) -> int | None:
    try:
        ast.parse("".join(lines))
    except SyntaxError as error:
        return min(error.lineno or 1, len(lines)) - 1
    return None
