"""Finds MPI, which is optional."""

from __future__ import annotations

import importlib.util
import os
import platform
import shutil
import sys
from pathlib import Path
from typing import Any

_OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
"""Open MPI refuses to start more ranks than there are cores, unless it is told to."""


def lacking() -> str:
    """Says what is not installed, or nothing if MPI can be tried."""
    if importlib.util.find_spec("mpi4py") is None:
        return "mpi4py is not installed"
    return "" if _mpiexec() else "mpiexec is not on PATH"


def command(ranks: int) -> list[str]:
    return [_mpiexec() or "mpiexec", "-n", str(ranks)]


def environment(folder: Path) -> dict[str, str]:
    """Returns the variables that the launcher needs. They may refer to a file in `folder`."""
    debians = sorted(Path("/usr/lib").glob(f"{platform.machine()}-*/libmpich.so.12"))
    if not debians or Path(command(1)[0]).resolve() != Path("/usr/bin/mpiexec.hydra"):
        return _OVERSUBSCRIBE | dict(os.environ)
    # Debian and Ubuntu give MPICH's library another name than mpi4py's wheels look for.
    (folder / "libmpi.so.12").symlink_to(debians[0])
    path = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(folder)]))
    return dict(os.environ, LD_LIBRARY_PATH=path)


def world() -> Any:
    """Starts MPI in this process, and returns the communicator of all ranks."""
    try:
        return importlib.import_module("mpi4py.MPI").COMM_WORLD
    except (ImportError, RuntimeError) as error:
        sys.exit(f"mpi4py: {str(error).splitlines()[0]}\n")


def _mpiexec() -> str | None:
    # mpi4py prefers an MPI that is installed in its own environment, so the launcher must too.
    folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
    return shutil.which("mpiexec", path=os.pathsep.join(folders))
