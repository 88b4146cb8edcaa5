"""The collectives of libraries as functions of one rank's array, for `distcheck kernels`.

Each module adds nothing to what its library computes, and imports nothing else of the adapters,
since a repro quotes it whole. `start()` joins the other ranks, and returns the library's name and
version.
"""

from typing import NamedTuple


class Library(NamedTuple):
    summary: str
    module: str
    """The one that must be installed."""
    install: str

    @property
    def needs_mpi(self) -> bool:
        return self.module == "mpi4py"


_MPI = "mpi4py", 'pip install "distcheck[mpi]" mpich'

LIBRARIES = {
    "mpi": Library("MPI's own, through mpi4py", *_MPI),
    "over_mpi": Library("distcheck's, over MPI", *_MPI),
    "tensorflow": Library(
        "TensorFlow's collective ops, over gRPC",
        "tensorflow",
        "pip install tensorflow",
    ),
    "torch": Library("torch.distributed with Gloo", "torch", 'pip install "distcheck[torch]"'),
}
