"""Files of named arrays, through which the two sides and the controller share large values."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
_CACHED_BYTES = 1 << 16


def write(path: Path | str, items: Iterable[tuple[str, list[Array]]]) -> None:
    """Stores a list of arrays under each key. Only one list is in memory at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        for key, arrays in items:
            for number, array in enumerate(arrays):
                with archive.open(f"{key}|{number}", "w", force_zip64=True) as member:
                    np.save(member, array)


class Archive:
    """Reads an array when it is asked for, so that a large model is never in memory whole."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._zip = zipfile.ZipFile(path)
        self._small: dict[str, list[Array]] = {}
        self.members: dict[str, list[str]] = {}
        for name in self._zip.namelist():
            self.members.setdefault(name.rpartition("|")[0], []).append(name)

    def get(self, key: str) -> list[Array]:
        """Returns no array for a key that is not there."""
        if key in self._small:
            return self._small[key]
        arrays = [np.load(self._zip.open(name)) for name in self.members.get(key, [])]
        if sum(array.nbytes for array in arrays) <= _CACHED_BYTES:
            self._small[key] = arrays
        return arrays

    def close(self) -> None:
        self._zip.close()

    def remove(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)


def storable(value: Any) -> Array:
    """NumPy's files know no bfloat16, and float32 holds each of its values."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def distinct(copies: list[Array]) -> list[Array]:
    """Returns the first copy alone if all are equal."""
    same = all(np.array_equal(copies[0], copy, equal_nan=True) for copy in copies[1:])
    return copies[:1] if same else copies
