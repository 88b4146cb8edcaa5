"""Lays out the drawing of a schedule: the ranks' buffers after each round, with arrows between."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_ROW, _CELL_HEIGHT, _GAP, _LEFT, _TOP = 28, 16, 96, 46, 22
_BUFFER = 40
_LETTER, _LINE = 6.5, 11
"""The room that a label takes."""
_ALONG = (0.15, 0.85, 0.3, 0.7, 0.5, 0.22, 0.78, 0.4, 0.6)
"""The places on its arrow that a label tries."""


class Cell(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    share: float
    """Of all ranks' contributions, how many it holds."""
    title: str


class Label(NamedTuple):
    """It stands around its point."""

    x: float
    y: float
    text: str

    def covers(self, other: Label) -> bool:
        reach = _LETTER * (len(self.text) + len(other.text)) / 2 + 2
        return abs(self.x - other.x) < reach and abs(self.y - other.y) < _LINE


class Arrow(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    reduce: bool
    title: str
    label: Label


@dataclass(frozen=True)
class Drawing:
    ranks: int
    chunks: int
    rounds: Sequence[Sequence[tuple[int, int, int, bool]]]
    """Each send is a source, a target, a chunk, and whether the target reduces it."""
    states: Sequence[Sequence[Sequence[Sequence[int]]]]
    """Whose contributions are in each chunk of each rank: at first, and after each round."""
    caption: str

    @property
    def size(self) -> tuple[int, int]:
        return _x(len(self.rounds)) + _BUFFER + 2, _y(self.ranks)

    def labels(self) -> Iterator[tuple[float, float, str]]:
        """The middle of each label's baseline, and its text."""
        for rank in range(self.ranks):
            yield _LEFT / 2 - 3, _y(rank) + _CELL_HEIGHT - 4, f"rank {rank}"
        for number in range(1, len(self.rounds) + 1):
            yield _x(number) - _GAP / 2, _TOP - 8, f"round {number}"

    def cells(self) -> Iterator[Cell]:
        width = _BUFFER / self.chunks
        for column, state in enumerate(self.states):
            for rank, chunks in enumerate(state):
                for chunk, held in enumerate(chunks):
                    title = f"chunk {chunk} holds " + " + ".join(map(str, sorted(held)))
                    x, share = _x(column) + chunk * width, len(held) / self.ranks
                    yield Cell(round(x, 1), _y(rank), round(width, 1), _CELL_HEIGHT, share, title)

    def arrows(self) -> Iterator[Arrow]:
        for column, sends in enumerate(self.rounds):
            messages = defaultdict(list)
            for source, target, chunk, reduce in sends:
                messages[source, target, reduce].append(chunk)
            labels: list[Label] = []
            for (source, target, reduce), chunks in messages.items():
                x1, x2 = _x(column) + _BUFFER + 2, _x(column + 1) - 3
                y1, y2 = (_y(rank) + _CELL_HEIGHT / 2 for rank in (source, target))
                listed, verb = _listed(chunks), "reduces" if reduce else "stores"
                title = f"rank {target} {verb} {listed} from rank {source}"
                margin = _LETTER * len(listed) / 2 / (x2 - x1)
                shares = (min(max(share, margin), 1 - margin) for share in _ALONG)
                places = [
                    Label(round(x1 + s * (x2 - x1)), round(y1 + s * (y2 - y1)), listed)
                    for s in shares
                ]
                labels.append(min(places, key=lambda place: sum(map(place.covers, labels))))
                yield Arrow(x1, y1, x2, y2, reduce, title, labels[-1])


def _listed(chunks: list[int]) -> str:
    """Such as `0-3,6`."""
    runs = itertools.groupby(enumerate(sorted(chunks)), lambda pair: pair[1] - pair[0])
    spans = ([str(chunk) for _, chunk in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[2:] else ",".join(span) for span in spans)


def _x(column: int) -> int:
    return _LEFT + column * (_BUFFER + _GAP)


def _y(rank: int) -> int:
    return _TOP + rank * _ROW
