"""The clauses for kernels, and the catalogue that makes a case of each task."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.capabilities import EAGER
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.kernels import tasks
from distcheck.conformance.kernels.tasks import COLLECTIVES, DTYPES, MOST_RANKS, OPS, Task
from distcheck.conformance.suite.cases import Case, Check
from distcheck.conformance.suite.catalogue import Catalogue
from distcheck.conformance.suite.sources import Source
from distcheck.reports.suite.kernel_causes import parameters

AREA = "kernel"
_ON_SYMBOLS = {
    "proof": "Each rank ends with each contribution that is due to it, exactly once.",
    "algorithm": "Its schedule is right, adds in one order on all ranks, and costs what it states.",
    "written": "Its schedule is still right once it has been written as an MSCCL file.",
    "msccl": "The executors load the file, and every interleaving of its steps is right.",
}
_ON_ARRAYS = {
    "ranks": "On any number of ranks, each gets its result, within the error bound.",
    "sizes": "Arrays may be empty, shorter than the rank count, or large.",
    "shapes": "Arrays may have any number of axes, and the result has the shape that is due.",
    "layouts": "The result does not depend on how an array is laid out in memory.",
    "dtypes": "Every digit of the dtype counts, and only a mean of integers may have another.",
    "cancellation": "Large terms that cancel leave the sum within the error bound.",
    "range": "Numbers near both ends of a float's normal range are kept.",
    "non_finite": "NaN and infinity reach the result, whichever rank has them.",
    "out": "The result goes into `out`, whatever that held and however it is laid out.",
    "repeated": "A second call leaves the result of the first as it was.",
}
_SOURCE = Source(("distcheck's manual of kernels",))


@dataclass(frozen=True, eq=False)
class KernelCase(Case):
    task: Task

    @property
    def forerunners(self) -> list[Case]:
        return []


def catalogue(given: Iterable[Task] = ()) -> Catalogue:
    """It has every clause, but only the cases of these tasks."""
    checks = {
        name: Check(f"{AREA}.{name}", text, _SOURCE, Address.of(catalogue), modes=(EAGER,))
        for name, text in (_ON_SYMBOLS | _ON_ARRAYS).items()
    }
    cases: dict[str, list[Case]] = {name: [] for name in checks}
    for task in dict.fromkeys(given):
        cases[task.clause].append(KernelCase(checks[task.clause], task.parameters, EAGER, task))
    for name, check in checks.items():
        vars(check).update(cases=cases[name], all_cases=cases[name])
    return Catalogue({check.clause: check for check in checks.values()}, is_partial=True)


def find(case_id: str) -> KernelCase:
    """An id says all that is needed to make its case again."""
    given = parameters(case_id)
    clause = case_id.partition("[")[0].removeprefix(f"{AREA}.")
    collective, ranks, root = (given.get(name, "") for name in ("collective", "ranks", "root"))
    pool: Iterable[Task] = []
    if collective in (*COLLECTIVES, "permute") and ranks in map(str, range(1, MOST_RANKS + 1)):
        if clause in _ON_SYMBOLS:
            pool = [Task(clause, collective, int(ranks), int(root) if root.isdecimal() else None)]
        elif given.get("dtype") in DTYPES:
            ops = [op for op in OPS if op == given.get("op")]
            pool = tasks.on_arrays(collective, [int(ranks)], [given["dtype"]], ops)
    if not pool:
        raise CannotRun(f"unknown case {case_id}: take its id from a report, with all parameters")
    (case,) = catalogue(pool).find(case_id)
    assert isinstance(case, KernelCase)
    return case
