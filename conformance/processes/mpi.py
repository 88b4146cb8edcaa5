"""Finds MPI, which is optional."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from distcheck.adapters.errors import CannotRun

LAUNCHER = "mpiexec -n {n}"

_OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
"""Open MPI refuses to start more ranks than there are cores, unless it is told to."""


def lacking() -> str:
    """Returns a sentence on what is not installed, or an empty string if MPI can be tried."""
    if importlib.util.find_spec("mpi4py") is None:
        return "mpi4py is not installed"
    return "" if _which("mpiexec") else "mpiexec is not on PATH"


def launcher(ranks: int, folder: Path, command: str = LAUNCHER) -> list[str]:
    """Returns the command that starts `ranks` processes. It may refer to a file in `folder`."""
    program, *words = shlex.split(command.replace("{n}", str(ranks)))
    if not (mpiexec := _which(os.path.expanduser(program))):
        raise CannotRun(f"the launcher {program} is not installed")
    variables = {name: os.environ.get(name, value) for name, value in _OVERSUBSCRIBE.items()}
    debians = sorted(Path("/usr/lib").glob(f"{platform.machine()}-*/libmpich.so.12"))
    if debians and Path(mpiexec).resolve() == Path("/usr/bin/mpiexec.hydra"):
        # Debian and Ubuntu give MPICH's library another name than mpi4py's wheels look for.
        with contextlib.suppress(FileExistsError):
            (folder / "libmpi.so.12").symlink_to(debians[0])
        paths = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(folder)])
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(paths)
    return ["env", *map("=".join, variables.items()), mpiexec, *words]


def world(ranks: int) -> Any:
    """Starts MPI in this process, and returns the communicator of all ranks."""
    try:
        comm = importlib.import_module("mpi4py.MPI").COMM_WORLD
    except (ImportError, RuntimeError) as error:
        raise CannotRun(f"mpi4py: {str(error).splitlines()[0]}") from None
    if comm.size != ranks:
        raise CannotRun("the launcher is not that of the MPI library which mpi4py has loaded")
    return comm


def library() -> str:
    """Returns the name and version of the MPI library that mpi4py has loaded."""
    name, version = importlib.import_module("mpi4py.MPI").get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def _which(program: str) -> str | None:
    # mpi4py prefers an MPI that is installed in its own environment, so the launcher must too.
    folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
    return shutil.which(program, path=os.pathsep.join(folders))
