"""The one type for a place in code."""

from __future__ import annotations

from dataclasses import dataclass, replace

from distcheck.adapters.user_code import notebooks


@dataclass(frozen=True)
class Location:
    """A line of a file or a notebook, and where Python tells, the expression on that line.

    `Location()` is false, and stands for a place that is not known.
    """

    file: str = ""
    line: int = 0
    """Counts from 1, and in a notebook through all its cells. With 0, the whole file is meant."""
    function: str = ""
    extent: tuple[int, int, int] | None = None
    """The expression's first byte in `line`, its last line, and its end there.

    Python 3.10 does not tell them.
    """
    creates: str = ""
    """If what is meant happens inside Keras, the object that is created here: `the layer dense`."""
    argument: str = ""
    """If the expression is a call, the name of the argument that is meant."""

    def __bool__(self) -> bool:
        return bool(self.file)

    def __str__(self) -> str:
        if not self.line:
            return self.file
        if notebooks.is_notebook(self.file):
            return notebooks.place(self.file, self.line)
        return f"{self.file}:{self.line}"

    def whole_line(self) -> Location:
        """Returns the file and the line alone, which are equal for all that is on one line."""
        return Location(self.file, self.line)

    def at(self, argument: str) -> Location:
        """Returns the location of one argument of this call."""
        return replace(self, argument=argument)
