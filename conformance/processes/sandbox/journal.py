"""A file of JSON lines, through which the processes of one sandbox share what they know."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import weakref
from collections.abc import Iterator
from typing import Any


class Journal:
    """An append-only file of JSON lines. Each reader keeps up by reading what is new."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._position = 0
        weakref.finalize(self, os.close, self._file)

    def append(self, *entries: list[Any]) -> None:
        os.write(self._file, "".join(json.dumps(entry) + "\n" for entry in entries).encode())

    def read_new(self) -> list[Any]:
        """Returns the entries that this object has not returned before, its own included."""
        size = os.lseek(self._file, 0, os.SEEK_END) - self._position
        if not size:
            return []
        text = os.pread(self._file, size, self._position)
        whole_lines = text[: text.rfind(b"\n") + 1]
        self._position += len(whole_lines)
        return [json.loads(line) for line in whole_lines.splitlines()]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds an exclusive lock on the file, for which other processes wait."""
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
