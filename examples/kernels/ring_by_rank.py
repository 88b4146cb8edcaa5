"""Two all-reduces for a process of their own on each rank: a right one and a wrong one.

distcheck kernels examples/kernels/ring_by_rank.py:ring --launcher "mpiexec -n {n}"
"""

import numpy as np


def _everyones(value, comm):
    """Passes the arrays round a ring, and yields each with its rank. This rank's comes first."""
    for step in range(comm.size):
        yield (comm.rank - step) % comm.size, value
        value = comm.sendrecv(value, (comm.rank + 1) % comm.size)


def ring(value, comm):
    """Adds in rank order, so that all ranks get the same bits."""
    arrays = dict(_everyones(value, comm))
    total = np.array(arrays[0])
    for rank in range(1, comm.size):
        total += arrays[rank]
    return total


def as_they_come(value, comm):
    """Each rank adds in an order of its own, so their floats differ from three ranks on."""
    total = np.zeros_like(value)
    for _, array in _everyones(value, comm):
        total += array
    return total
