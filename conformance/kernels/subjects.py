"""A kernel as the controller knows it: where it is, and how its processes are started."""

from __future__ import annotations

import importlib.util
import shlex
from dataclasses import dataclass

from distcheck.adapters import kernels
from distcheck.adapters.errors import CannotRun, suggest
from distcheck.adapters.kernels import LIBRARIES
from distcheck.adapters.user_code.address import Address, locate
from distcheck.conformance.kernels.tasks import COLLECTIVES
from distcheck.conformance.processes import mpi
from distcheck.reference import collectives

BUILT_IN = ("auto", *collectives.ALGORITHMS)


def is_msccl(name: str) -> bool:
    return name.lower().endswith(".xml")


def require_a_known_form(name: str) -> None:
    named = [*LIBRARIES, *BUILT_IN]
    if not (":" in name or name in named or is_msccl(name)):
        raise CannotRun(
            f"{shlex.quote(name)} is not of the form FILE.py:NAME, MODULE:NAME or FILE.xml, "
            f"nor one of {', '.join(named)}.{suggest(name, named)}"
        )


@dataclass(frozen=True)
class KernelSubject:
    name: str
    address: Address
    """Of a user's function or schedule, or of a module with a function for each collective."""
    collectives: tuple[str, ...]
    launcher: str = ""
    """Without one, a library of MPI's gets `mpiexec`, and distcheck starts the others itself."""

    @classmethod
    def named(cls, name: str, collective: str | None = None, launcher: str = "") -> KernelSubject:
        require_a_known_form(name)
        asked = (collective,) if collective else COLLECTIVES
        if name in BUILT_IN:
            return cls(name, Address(collectives.__name__, ""), asked)
        if library := LIBRARIES.get(name):
            if not importlib.util.find_spec(library.module):
                raise CannotRun(f"{name} needs {library.module}: {library.install}")
            if library.needs_mpi:
                launcher = launcher or mpi.LAUNCHER
            return cls(name, Address(f"{kernels.__name__}.{name}", ""), asked, launcher)
        address = locate(name)
        own_name = address.name.rpartition(".")[2]
        if own_name not in COLLECTIVES or own_name == "reduce":  # That word is used for both.
            own_name = "all_reduce"
        return cls(name, address, (collective or own_name,), launcher)

    @property
    def is_per_rank(self) -> bool:
        """Whether each rank has a process of its own."""
        return bool(self.launcher) or self.name in LIBRARIES

    def command(self, subcommand: str, *words: str) -> str:
        is_usual = self.name in LIBRARIES and self.launcher == mpi.LAUNCHER
        launcher = ["--launcher", self.launcher] if self.launcher and not is_usual else []
        return shlex.join(["distcheck", subcommand, self.name, *words, *launcher])
