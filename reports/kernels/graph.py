"""Lays out the steps of an MSCCL file: a row for each thread block, and time from left to right."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 112, 32
_GAP, _ROW, _LEFT = 34, 44, 96


class Box(NamedTuple):
    row: int
    column: int
    heading: str
    detail: str
    marked: bool

    @property
    def x(self) -> int:
        return _LEFT + self.column * (WIDTH + _GAP)

    @property
    def y(self) -> int:
        return 6 + self.row * _ROW


@dataclass(frozen=True)
class Graph:
    caption: str
    rows: list[tuple[int, int]]
    """A rank, and a thread block of it."""
    boxes: list[Box]
    links: list[tuple[Box, Box, str]]
    """Each is a `message` or a `dependency`."""

    @property
    def size(self) -> tuple[int, int]:
        right = max((box.x for box in self.boxes), default=0) + WIDTH + _GAP
        return right, len(self.rows) * _ROW

    def bands(self) -> Iterator[tuple[int, int, int, int]]:
        """The top and the height of each row, with its rank and thread block."""
        for number, (rank, block) in enumerate(self.rows):
            yield number * _ROW, _ROW, rank, block

    def arrows(self) -> Iterator[tuple[str, str]]:
        """The SVG path of each, and its kind."""
        for start, end, kind in self.links:
            x1, y1, x2, y2 = start.x + WIDTH, start.y + HEIGHT // 2, end.x - 2, end.y + HEIGHT // 2
            yield f"M{x1} {y1}C{x1 + _GAP} {y1} {x2 - _GAP} {y2} {x2} {y2}", kind
