"""Which tasks a kernel is given, by its form and by the limits that the user states."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from distcheck.conformance.kernels import signatures, tasks
from distcheck.conformance.kernels.messages import KernelLoaded
from distcheck.conformance.kernels.subjects import BUILT_IN, KernelSubject
from distcheck.conformance.kernels.tasks import MOST_RANKS, RANKS, REDUCTIONS, Task
from distcheck.reference.msccl.program import COLLECTIVES as MSCCL

PROCESSES = (1, 2, 3, 4)
"""The usual rank counts where each rank has a process."""
_MOST_RANKS_OF_A_FILE = 12


class Limits(NamedTuple):
    """An empty list puts no limit."""

    counts: Sequence[int] = ()
    dtypes: Sequence[str] = ()
    ops: Sequence[str] = ()


def tasks_of(subject: KernelSubject, about: KernelLoaded, limits: Limits) -> Iterator[Task]:
    if subject.name in BUILT_IN:
        yield from _of_an_algorithm(subject, limits)
        return
    counts = limits.counts or (PROCESSES if subject.is_per_rank else RANKS)
    if about.is_schedule:
        ((collective, takes),) = about.takes.items()
        counts = counts if about.only_ranks is None else [about.only_ranks]
        yield from tasks.on_symbols(collective, counts, rooted="root" in takes)
        return
    takes_op = all("op" in takes for name, takes in about.takes.items() if name in REDUCTIONS)
    ops = signatures.ops_to_try(subject.name, limits.ops, takes_op=takes_op)
    for collective in subject.collectives:
        yield from tasks.on_arrays(collective, counts, limits.dtypes, ops)


def _of_an_algorithm(subject: KernelSubject, limits: Limits) -> Iterator[Task]:
    names, counts = subject.collectives, limits.counts or RANKS
    if subject.name != "auto":  # The tuned paths have no schedules.
        for name, ranks in itertools.product([*names, "permute"] if names[1:] else names, counts):
            yield Task("algorithm", name, ranks)
            if name in MSCCL.values() and ranks <= _MOST_RANKS_OF_A_FILE:
                yield Task("written", name, ranks)
        if "all_reduce" in names and not limits.counts:
            yield Task("algorithm", "all_reduce", MOST_RANKS)
    few = [count for count in counts if count in RANKS]  # The oracle is too slow for more.
    for name in names if few else ():
        found = tasks.on_arrays(name, few, limits.dtypes, limits.ops)
        if (subject.name, name) != ("auto", "all_reduce"):  # The others share their cases out.
            found = itertools.islice(found, BUILT_IN.index(subject.name), None, len(BUILT_IN))
        yield from found
