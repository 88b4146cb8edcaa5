"""`FILE:NAME` or `MODULE:NAME`: how users name a function, and how it reaches another process."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from distcheck.adapters.errors import CannotRun, suggest
from distcheck.adapters.user_code.frames import describe


class Address(NamedTuple):
    """The name of a function or class, with the file or module that it is imported from."""

    origin: str
    """The path of a file, or the name of a module."""
    name: str
    """Dotted, for a member of a class. Empty, for the file or module itself."""

    @classmethod
    def parse(cls, text: str) -> Address:
        origin, colon, name = text.rpartition(":")
        return cls(origin, name) if colon else cls(text, "")

    @classmethod
    def of(cls, function: Any) -> Address:
        module = sys.modules[function.__module__]
        if "<" in function.__qualname__ or not getattr(module, "__file__", None):
            raise ValueError(
                f"{function.__qualname__} must be defined at the top level of a file or in a class "
                "there, so that a worker process can import it"
            )
        ours = module.__name__.startswith("distcheck.")
        return cls(module.__name__ if ours else str(module.__file__), function.__qualname__)

    def __str__(self) -> str:
        return f"{self.origin}:{self.name}" if self.name else self.origin

    @property
    def in_a_file(self) -> bool:
        return self.origin.lower().endswith(".py") or "/" in self.origin

    @property
    def is_complete(self) -> bool:
        return bool(self.origin) and all(part.isidentifier() for part in self.name.split("."))

    def module(self) -> ModuleType:
        if self.in_a_file:
            return _import_file(Path(self.origin).resolve())
        return importlib.import_module(self.origin)

    def load(self) -> Any:
        return functools.reduce(getattr, self.name.split("."), self.module())


def locate(text: str) -> Address:
    """Checks what a user typed as far as that needs no import, and makes its path absolute."""
    address = Address.parse(text)
    if not address.is_complete:
        raise CannotRun(f"{text} is not of the form FILE.py:NAME or MODULE:NAME")
    return Address(existing_file(address.origin), address.name) if address.in_a_file else address


def existing_file(path: str | Path) -> str:
    """Returns the absolute path of a file that a user named."""
    file = os.path.realpath(os.path.expanduser(path))
    if not os.path.isfile(file):
        raise CannotRun(f"{path}: {'it is a folder' if os.path.isdir(file) else 'no such file'}")
    return file


def find(address: Address) -> Any:
    """Like `Address.load`, with every failure worded for the user."""
    try:
        value = address.module()
    except (Exception, SystemExit) as error:
        raise CannotRun(f"cannot import {address.origin}: {describe(error)}") from None
    for part in filter(None, address.name.split(".")):
        if not hasattr(value, part):
            raise CannotRun(f"{address.origin} has no {address.name}.{suggest(part, dir(value))}")
        value = getattr(value, part)
    return value


def _import_file(path: Path) -> ModuleType:
    """Imports a file as Python would run it: its siblings can be imported."""
    root = path.parent
    while (root / "__init__.py").exists():  # Inside a package, relative imports must work too.
        root = root.parent
    sys.path[:0] = [p for p in dict.fromkeys([str(path.parent), str(root)]) if p not in sys.path]
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]  # Or a second import would find half of it, and no error.
        raise
    return module
