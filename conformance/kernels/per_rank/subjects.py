"""What is checked, and how its ranks are started."""

from __future__ import annotations

import importlib.util
import shlex
from dataclasses import dataclass
from pathlib import Path

from distcheck.adapters import kernels
from distcheck.adapters.errors import CannotRun
from distcheck.adapters.kernels import LIBRARIES, Library
from distcheck.adapters.user_code.address import Address, locate
from distcheck.conformance.processes import mpi


@dataclass(frozen=True)
class KernelSubject:
    name: str
    address: Address
    """Of a user's function, or of the module of a library."""
    launcher: str = ""
    """Without one, a library of MPI's gets `mpiexec`, and distcheck starts the others itself."""

    @classmethod
    def named(cls, name: str, launcher: str = "") -> KernelSubject:
        if not (library := LIBRARIES.get(name)):
            return cls(name, locate(name), launcher)
        if not importlib.util.find_spec(library.module):
            raise CannotRun(f"{name} needs {library.module}: {library.install}")
        launcher = launcher or mpi.LAUNCHER * library.needs_mpi
        return cls(name, Address(f"{kernels.__name__}.{name}", ""), launcher)

    @property
    def library(self) -> Library | None:
        return LIBRARIES.get(self.name)

    def launch_command(self, ranks: int, folder: Path) -> list[str]:
        return mpi.launcher(ranks, folder, self.launcher) if self.launcher else []

    def command(self, *words: str, subcommand: str) -> str:
        usual = self.launcher in ("", self.library and mpi.LAUNCHER)
        launcher = [] if usual else ["--launcher", self.launcher]
        return shlex.join(["distcheck", subcommand, self.name, *words, *launcher])
