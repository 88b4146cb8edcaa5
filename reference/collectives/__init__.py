"""Collectives over NumPy arrays, the algorithms behind them, and the means to check one's own.

Each collective takes one array per rank and returns one per rank. No result shares memory with
another or with an input. An algorithm is a function from a rank count to a `Schedule`, and all else
is written once, over schedules. To read it, start with `schedule.py` and `ring.py`.
"""

from distcheck.reference.collectives.algorithms import ALGORITHMS, predict_cost, schedule_for
from distcheck.reference.collectives.bounds import error_bound, within
from distcheck.reference.collectives.cost import Cost, count_cost
from distcheck.reference.collectives.goals import Proof
from distcheck.reference.collectives.groups import in_groups
from distcheck.reference.collectives.mpi import over_mpi
from distcheck.reference.collectives.operations import (
    all_gather,
    all_reduce,
    all_to_all,
    broadcast,
    permute,
    reduce,
    reduce_scatter,
)
from distcheck.reference.collectives.oracle import exact
from distcheck.reference.collectives.schedule import Schedule, Send
from distcheck.reference.collectives.sparse import Sparse, sparse_all_reduce
from distcheck.reference.collectives.verifier import ScheduleError, verify

__all__ = [
    "ALGORITHMS",
    "Cost",
    "Proof",
    "Schedule",
    "ScheduleError",
    "Send",
    "Sparse",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "broadcast",
    "count_cost",
    "error_bound",
    "exact",
    "in_groups",
    "over_mpi",
    "permute",
    "predict_cost",
    "reduce",
    "reduce_scatter",
    "schedule_for",
    "sparse_all_reduce",
    "verify",
    "within",
]
