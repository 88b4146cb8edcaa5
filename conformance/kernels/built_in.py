"""In the child: the cases of the toolkit's own algorithms."""

from __future__ import annotations

import dataclasses
import functools
import io
import itertools
from collections.abc import Iterator
from typing import Any

from distcheck.adapters.errors import KernelFault
from distcheck.adapters.message import Message
from distcheck.conformance.kernels import symbols
from distcheck.conformance.kernels.arrays import array_cases
from distcheck.conformance.kernels.cases import COLLECTIVES, DTYPES, OPS, KernelCase, perform
from distcheck.conformance.kernels.judge import REDUCTIONS, Kernel, options_of
from distcheck.conformance.processes.messages import CheckKernel, Heading
from distcheck.reference import collectives
from distcheck.reference.collectives import ALGORITHMS, count_cost, predict_cost, schedule_for
from distcheck.reference.msccl import proving, reading, writing
from distcheck.reference.msccl.program import COLLECTIVES as MSCCL

_WRITTEN_RANKS = range(1, 13)


def check(request: CheckKernel) -> Iterator[Message]:
    collective, counts, timeout = request.collective, request.counts, request.timeout
    names = [collective] if collective else list(COLLECTIVES)
    yield Heading(text="schedules, on symbols")
    for algorithm in ALGORITHMS:
        yield from perform(
            _proofs(algorithm, [collective] if collective else [*names, "permute"], counts), timeout
        )
    few = [count for count in counts if count in symbols.RANKS]  # The oracle is too slow for more.
    if counts and not few:
        return
    if files := [case for algorithm in ALGORITHMS for case in _files(algorithm, names, few)]:
        yield Heading(text="schedules, written as MSCCL files")
        yield from perform(files, timeout)
    yield Heading(text="collectives, on arrays")
    for algorithm in ("auto", *ALGORITHMS):
        for name in names:
            yield from perform(_arrays(algorithm, name, few, request.dtypes, request.ops), timeout)


def _proofs(algorithm: str, names: list[str], counts: list[int]) -> Iterator[KernelCase]:
    wanted = list(itertools.product(names, counts or symbols.RANKS))
    if not counts and "all_reduce" in names:
        wanted.append(("all_reduce", symbols.LARGE))
    for name, ranks in wanted:
        run = functools.partial(_prove, algorithm, name, ranks)
        label = f"{name}, {symbols.counted(ranks)}"
        facets = {"collective": name, "ranks": str(ranks)}
        yield KernelCase(algorithm, label, run, facets, symbols.slowness(ranks))


def _prove(algorithm: str, collective: str, ranks: int) -> None:
    def build(ranks: int, **options: Any) -> collectives.Schedule:
        return schedule_for(algorithm, ranks, collective, **options)

    pairs = [(target * target % ranks, target) for target in range(ranks)]
    schedule, proof = symbols.prove(build, collective, ranks, root=ranks // 3, pairs=pairs)
    if not proof.same_order:
        raise KernelFault("ranks add up a chunk in different orders")
    if collective in ("reduce", "broadcast"):  # The formulas are for the root 0.
        schedule = build(ranks)
    if collective != "permute":
        stated, counted = predict_cost(algorithm, ranks, collective), count_cost(schedule)
        if stated != counted:
            raise KernelFault("the cost model is wrong", expected=str(counted), got=str(stated))


def _files(algorithm: str, names: list[str], counts: list[int]) -> Iterator[KernelCase]:
    for name, ranks in itertools.product(names, counts or _WRITTEN_RANKS):
        if name in MSCCL.values() and ranks in _WRITTEN_RANKS:
            run = functools.partial(_prove_file, algorithm, name, ranks)
            facets = {"collective": name, "ranks": str(ranks)}
            yield KernelCase(algorithm, f"{name}, {symbols.counted(ranks)}", run, facets)


def _prove_file(algorithm: str, collective: str, ranks: int) -> None:
    text = writing.to_xml(schedule_for(algorithm, ranks, collective), collective, algorithm)
    for fault in proving.prove(reading.read(io.BytesIO(text.encode()))).faults.values():
        raise KernelFault(fault.text)


def _arrays(
    algorithm: str, name: str, counts: list[int], dtypes: list[str], ops: list[str]
) -> Iterator[KernelCase]:
    """The tuned all-reduce takes all of a user's cases. Otherwise the algorithms share them out."""
    function = functools.partial(getattr(collectives, name), algorithm=algorithm)
    chosen = (ops or OPS) if name in REDUCTIONS else ["sum"]
    cases = array_cases(Kernel(function, name, options_of(name)), chosen, dtypes or DTYPES, counts)
    if (algorithm, name) != ("auto", "all_reduce"):
        everyone = ("auto", *ALGORITHMS)
        cases = itertools.islice(cases, everyone.index(algorithm), None, len(everyone))
    for case in cases:
        yield dataclasses.replace(case, area=algorithm, facets=case.facets | {"collective": name})
