"""A copy-on-write view of all files, which needs no mount and copies nothing until it is written.

The view is the real tree of files with some entries of folders overridden. An override maps a name
in a folder to the *real path* of what is there now, or to nothing:

    the program does            the view records, for the folder /work
    rm old.txt                  old.txt  -> nothing
    mv runs runs.1              runs.1   -> /work/runs, and runs -> nothing
    echo new > log.txt          log.txt  -> STORE/1

The *store* is a temporary folder for all that the program makes. A folder is known by its real
path, wherever it has been moved, so to rename one takes the same time for any size. In a
*passthrough folder*, such as a download cache, nothing is overridden and changes are real.
"""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from distcheck.conformance.processes.sandbox.calls import os_error
from distcheck.conformance.processes.sandbox.journal import Journal

_MOST_LINKS = 40


class Entry(NamedTuple):
    """A name in a folder of the view, and what is there."""

    folder: str
    """The folder's real path."""
    name: str
    real: str
    """The real path of what is there, if anything is."""
    mode: int
    """The `st_mode` from `lstat`. Zero if nothing is there."""
    is_unredirected: bool
    """Whether no override lay on the way, so that the kernel would find the same by itself."""


class View:
    """A copy-on-write view of the file system, which the processes of one sandbox share."""

    def __init__(self, folder: str, passthrough_folders: list[str]) -> None:
        """All views with one `folder` are the same view, whichever process has them."""
        self.store = f"{folder}/store"
        os.makedirs(self.store, exist_ok=True)
        self._journal = Journal(f"{folder}/overrides")
        self._passthrough_folders = {
            path: os.stat(path) for path in [*passthrough_folders, "/proc"]
        }
        self.overrides: dict[str, dict[str, str | None]] = {}
        """By the real path of the folder, and then by name."""
        self.changed_at: dict[str, int] = {}
        """For each of those folders, the time of its last change, in nanoseconds."""
        self._moved_to: dict[str, tuple[str, str]] = {}
        """For each real path that an override leads to, that override's folder and name."""

    def refresh(self) -> None:
        """Applies the overrides that any process has recorded since the last call."""
        for folder, name, real, when in self._journal.read_new():
            self.overrides.setdefault(folder, {})[name] = real
            self.changed_at[folder] = when
            if real:
                self._moved_to[real] = folder, name

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Locks the view, so that no other process changes it between a lookup and a change."""
        with self._journal.locked():
            self.refresh()
            yield

    def _override(self, *changes: tuple[Entry, str | None]) -> None:
        now = time.time_ns()
        self._journal.append(*([entry.folder, entry.name, real, now] for entry, real in changes))
        self.refresh()

    # Looking.

    def find(self, start: str, path: str, thread: int, *, follow: bool) -> Entry:
        """Resolves a path as the kernel would for `thread`, from the real folder `start`.

        `follow` says whether a symbolic link at its end is followed.
        """
        folder, is_unredirected, links = "/" if path.startswith("/") else start, True, 0
        names = _reversed_names(path)
        while True:
            entry = self.entry(folder, names.pop())
            if entry.real in ("/proc/self", "/proc/thread-self") and names:
                entry = self.entry("/proc", str(thread))
            is_unredirected &= entry.is_unredirected
            if stat.S_ISLNK(entry.mode) and (names or follow):
                if (links := links + 1) > _MOST_LINKS:
                    raise os_error(errno.ELOOP)
                if not folder.startswith("/proc/"):
                    target = os.readlink(entry.real)
                    names += _reversed_names(target)
                    folder = "/" if target.startswith("/") else folder
                    continue
                entry = _behind_descriptor(entry)
            if entry.mode and not stat.S_ISDIR(entry.mode) and (names or path.endswith("/")):
                raise os_error(errno.ENOTDIR)
            if not names:
                return entry if is_unredirected else entry._replace(is_unredirected=False)
            if not entry.mode:
                raise os_error(errno.ENOENT)
            folder = entry.real

    def entry(self, folder: str, name: str) -> Entry:
        """Looks up one name in a real folder, without following a symbolic link."""
        real: str | None
        if name == ".":
            real, is_unredirected = folder, True
        elif name == "..":
            real, is_unredirected = self._location(folder)[0], folder not in self._moved_to
        elif name in self.overrides.get(folder, ()):
            real, is_unredirected = self.overrides[folder][name], False
        else:
            real, is_unredirected = f"{folder.rstrip('/')}/{name}", True
        try:
            mode = os.lstat(real).st_mode if real else 0
        except FileNotFoundError:
            mode = 0
        return Entry(folder, name, real or "", mode, is_unredirected)

    def _location(self, real: str) -> tuple[str, str]:
        return self._moved_to.get(real) or os.path.split(real)

    def path_of(self, real: str) -> str:
        """Returns the path that a real path has in the view."""
        names = []
        while real != "/":
            real, name = self._location(real)
            names.append(name)
        return "/" + "/".join(reversed(names))

    def lies_in(self, inner: Entry, outer: Entry) -> bool:
        """Whether `inner` is somewhere beneath the folder `outer`."""
        if not stat.S_ISDIR(outer.mode):
            return False
        return f"{self.path_of(inner.folder)}/".startswith(f"{self.path_of(outer.real)}/")

    def listing(self, folder: str) -> Iterator[tuple[str, int, int]]:
        """Yields the name, the inode and the file type of all that a folder holds."""
        overrides = self.overrides.get(folder, {})
        with os.scandir(folder) as found:
            for item in found:
                if item.name not in overrides:
                    yield item.name, item.inode(), _file_type(item)
        for name, real in list(overrides.items()):
            if real and os.path.lexists(real):
                about = os.lstat(real)
                yield name, about.st_ino, stat.S_IFMT(about.st_mode)

    def is_passthrough(self, entry: Entry) -> bool:
        """Whether the entry is in a passthrough folder, so that changes to it are real."""
        folder = f"{entry.folder}/"
        if folder.startswith(f"{self.store}/"):
            return entry.folder == self.store
        for path, as_opened in self._passthrough_folders.items():
            if folder.startswith(f"{path}/"):
                # Another run may have removed an unused cache. The guard allows no new one there.
                return os.path.isdir(path) and os.path.samestat(os.stat(path), as_opened)
        return False

    def may_change(self, entry: Entry) -> bool:
        """Whether the entry may be changed in place: it is in the store or a passthrough folder."""
        return entry.real.startswith(f"{self.store}/") or self.is_passthrough(entry)

    # Changing.

    @contextlib.contextmanager
    def creating(self, entry: Entry) -> Iterator[str]:
        """Yields the real path at which to make something. It then takes the entry's place."""
        if self.is_passthrough(entry):
            yield f"{entry.folder}/{entry.name}"
        else:
            yield (real := f"{self.store}/{secrets.token_hex(8)}")
            self._override((entry, real))

    def writable(self, entry: Entry, *, with_contents: bool = True) -> str:
        """Returns the real path at which a file can be changed, which may be that of a new copy."""
        if self.may_change(entry):
            return entry.real
        with self.creating(entry) as copy:
            shutil.copyfile(entry.real if with_contents else os.devnull, copy)
            os.chmod(copy, stat.S_IMODE(entry.mode) | stat.S_IRUSR | stat.S_IWUSR)
        return copy

    def remove(self, entry: Entry) -> None:
        """Removes a file or an empty folder."""
        self._discard(entry)
        if not self.is_passthrough(entry):
            self._override((entry, None))

    def _discard(self, entry: Entry) -> None:
        if entry.mode and self.may_change(entry):
            (os.rmdir if stat.S_ISDIR(entry.mode) else os.unlink)(entry.real)

    def move(self, source: Entry, target: Entry) -> None:
        """Renames `source`. `target` may be a file or an empty folder, which is replaced."""
        if not self.is_passthrough(source) and not self.is_passthrough(target):
            self._override((target, source.real), (source, None))
            self._discard(target)
            return
        if stat.S_ISDIR(target.mode) or not self.is_passthrough(target):
            self._discard(target)
        with self.creating(target) as real:
            if self.is_passthrough(source):
                shutil.move(source.real, real)
            else:
                self._copy_out(source, real)
                self._override((source, None))

    def _copy_out(self, source: Entry, real: str) -> None:
        if not stat.S_ISDIR(source.mode):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(real)
            shutil.copy2(source.real, real, follow_symlinks=False)
            return
        os.mkdir(real)
        for name, _, _ in self.listing(source.real):
            self._copy_out(self.entry(source.real, name), f"{real}/{name}")


def _reversed_names(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name] or ["."]


def _behind_descriptor(link: Entry) -> Entry:
    """A link such as /proc/1/fd/3 leads to the open file itself, which need not have a path."""
    real = os.readlink(link.real)
    if real.startswith("/") and os.path.lexists(real):
        return Entry(*os.path.split(real), real, os.lstat(real).st_mode, is_unredirected=True)
    return link._replace(mode=os.stat(link.real).st_mode)


def _file_type(item: os.DirEntry[str]) -> int:
    """Asks the file system only about the rare types."""
    if item.is_file(follow_symlinks=False):
        return stat.S_IFREG
    if item.is_dir(follow_symlinks=False):
        return stat.S_IFDIR
    return stat.S_IFMT(item.stat(follow_symlinks=False).st_mode)
