"""Lays out the steps of an MSCCL file, in rows and columns."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_LEFT, _GAP, _LINE, _CHARACTER = 96, 34, 14, 7


class Box(NamedTuple):
    row: int
    column: int
    heading: str
    details: list[str]
    marked: bool


@dataclass(frozen=True)
class Graph:
    caption: str
    rows: list[tuple[int, int]]
    """A rank, and a thread block of it."""
    boxes: list[Box]
    links: list[tuple[Box, Box, str]]
    """Each is a `message` or a `dependency`."""
    is_stacked: bool
    """Whether each step has a row of its own, so that one column, which fits a phone, holds all."""

    @property
    def box_width(self) -> int:
        return 196 if self.is_stacked else 126

    @cached_property
    def tops(self) -> list[int]:
        """Of each row, which is as high as its highest box, and of what follows the last."""
        heights = [0] * len(self.rows)
        for box in self.boxes:
            heights[box.row] = max(heights[box.row], self.height(box) + 12)
        return list(itertools.accumulate(heights, initial=6))

    @cached_property
    def width(self) -> int:
        return max(self.left(box) for box in self.boxes) + self.box_width + 2 * _GAP

    def lines(self, box: Box) -> list[str]:
        most = self.box_width // _CHARACTER
        return [box.heading, *(line for text in box.details for line in textwrap.wrap(text, most))]

    def left(self, box: Box) -> int:
        return _LEFT + box.column * (self.box_width + _GAP)

    def height(self, box: Box) -> int:
        return 4 + _LINE * len(self.lines(box))

    def arrows(self) -> Iterator[tuple[str, str]]:
        """The SVG path of each, and its kind. In a stack, they are arcs on the right."""
        for start, end, kind in self.links:
            x1, x2 = self.left(start) + self.box_width, self.left(end) - 2
            y1, y2 = (self.tops[box.row] + self.height(box) // 2 for box in (start, end))
            if self.is_stacked:
                far = x1 + min(_GAP + 4 * abs(end.row - start.row), 88)
                yield f"M{x1} {y1 + 5}C{far} {y1 + 5} {far} {y2 - 5} {x1 + 2} {y2 - 5}", kind
            else:
                yield f"M{x1} {y1}C{x1 + _GAP} {y1} {x2 - _GAP} {y2} {x2} {y2}", kind
