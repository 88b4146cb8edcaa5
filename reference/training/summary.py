"""`tf.summary`: every replica may write, and only replica 0 is heard."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from distcheck.reference import context
from distcheck.reference.tensor.core import Tensor, convert_to_tensor, to_array


class _Default(threading.local):
    writer: SummaryWriter | None = None


_default = _Default()


class SummaryWriter:
    """Keeps one line of JSON for each summary."""

    def __init__(self, logdir: str) -> None:
        self.path = Path(logdir, "events")

    @contextmanager
    def as_default(self) -> Iterator[None]:
        outer, _default.writer = _default.writer, self
        try:
            yield
        finally:
            _default.writer = outer

    def init(self) -> None:
        """The file is opened for each write, so there is nothing to prepare or to flush."""

    flush = init


def write(tag: str, tensor: Any, step: int) -> Tensor:
    """Returns whether the summary was written."""
    replica = context.replica()
    if _default.writer is None or (replica and replica.replica_id != 0):
        return convert_to_tensor(False)
    with _default.writer.path.open("a") as file:
        print(json.dumps([tag, to_array(tensor).tolist(), step]), file=file)
    return convert_to_tensor(True)


def summary_iterator(path: str) -> Iterator[Any]:
    for tag, value, step in map(json.loads, Path(path).read_text().splitlines()):
        entry = SimpleNamespace(tag=tag, tensor=value)
        yield SimpleNamespace(step=step, summary=SimpleNamespace(value=[entry]))
