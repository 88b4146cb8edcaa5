"""The environment variables from which a process learns its rank under a launcher.

Repro scripts quote from this module, so it uses only the standard library.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID", "RANK")
"""Those of Open MPI, MPICH, PMIx, Slurm and torchrun."""


def rank_in_environment(names: Sequence[str] = RANK_VARIABLES) -> int | None:
    """Returns the value of the first of these variables that is set."""
    return next((int(os.environ[name]) for name in names if name in os.environ), None)
