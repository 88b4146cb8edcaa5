"""The clauses for a kernel with a process for each rank. Their cases are those of `arrays`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.capabilities import EAGER
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.kernels import arrays
from distcheck.conformance.kernels.cases import COLLECTIVES, DTYPES, OPS
from distcheck.conformance.kernels.judge import REDUCTIONS, judge
from distcheck.conformance.kernels.samples import LAYOUTS, Sample
from distcheck.conformance.suite.cases import Case, Check
from distcheck.conformance.suite.catalogue import Catalogue
from distcheck.conformance.suite.sources import Source

AREA = "kernel"
RANKS = (1, 2, 3, 4)
MOST_RANKS = 64

_CLAUSES = {
    "rank counts": (
        "ranks",
        "On any number of ranks, each gets its result, within the error bound.",
    ),
    "sizes": ("sizes", "Arrays may be empty, shorter than the rank count, or large."),
    "shapes": (
        "shapes",
        "Arrays may have any number of axes, and the result has the shape that is due.",
    ),
    "layouts": ("layouts", "The result does not depend on how an array is laid out in memory."),
    "dtypes": (
        "dtypes",
        "Every digit of the dtype counts, and only a mean of integers has another.",
    ),
    "cancellation": (
        "cancellation",
        "Large terms that cancel leave the sum within the error bound.",
    ),
    "range": ("range", "Numbers near both ends of a float's normal range are kept."),
    "NaN and infinity": (
        "non_finite",
        "NaN and infinity reach the result, whichever rank has them.",
    ),
    "out": ("out", "The result goes into `out`, whatever that held and however it is laid out."),
    "repeated calls": ("repeated", "A second call leaves the result of the first as it was."),
}
"""By the area of `arrays`."""
_WITH_UNEQUAL_PARTS = ("rank counts", "sizes", "shapes", "layouts")
_SOURCE = Source(("distcheck's manual of kernels",))


@dataclass(frozen=True, eq=False)
class RankCase(Case):
    area: str
    collective: str
    sample: Sample


def catalogue(
    collectives: Iterable[str] = (),
    counts: Sequence[int] = (),
    dtypes: Sequence[str] = (),
    ops: Sequence[str] = (),
) -> Catalogue:
    """With no collectives, it has the clauses alone. Any other empty list puts no limit."""
    checks = {
        area: Check(f"{AREA}.{name}", text, _SOURCE, Address.of(judge), modes=(EAGER,))
        for area, (name, text) in _CLAUSES.items()
    }
    cases: dict[str, RankCase] = {}
    for collective in collectives:
        chosen = (ops or OPS) if collective in REDUCTIONS else ["sum"]
        for area, sample in arrays.samples(collective, chosen, dtypes or DTYPES, counts or RANKS):
            for one, parameters in _variants(collective, area, sample):
                case = RankCase(checks[area], parameters, EAGER, area, collective, one)
                cases.setdefault(case.id, case)
    for check in checks.values():
        own = [case for case in cases.values() if case.check is check]
        vars(check).update(cases=own, all_cases=own)
    return Catalogue({check.clause: check for check in checks.values()}, is_partial=True)


def _variants(
    collective: str, area: str, sample: Sample
) -> Iterator[tuple[Sample, dict[str, object]]]:
    """Many kernels take only parts of one size, so each sample is also tried with those."""

    def named(one: Sample, parts: str = "") -> tuple[Sample, dict[str, object]]:
        parameters = {
            "collective": collective,
            "ranks": one.ranks,
            "dtype": one.dtype,
            "op": one.op * (collective in REDUCTIONS),
            "shape": "x".join(map(str, one.shape)) or "scalar",
            "layout": one.layout.split()[0].lower() * (one.layout != LAYOUTS[0]),
            "parts": parts,
        }
        return one, {name: value for name, value in parameters.items() if value}

    if collective not in arrays.IN_PARTS:
        yield named(sample)
        return
    rows, *rest = sample.shape
    if collective == "all_gather":
        is_unequal = sample.ranks > 1 and rows > 0 and sample.layout != LAYOUTS[-1]
    else:
        is_unequal, rows = rows % sample.ranks > 0, rows + -rows % sample.ranks
    yield named(replace(sample, shape=(rows, *rest), equal_parts=True), "equal")
    if is_unequal and area in _WITH_UNEQUAL_PARTS:
        yield named(sample, "unequal")


def find(case_id: str) -> RankCase:
    """An id says all that is needed to make its case again."""
    given = dict(re.findall(r"(\w+)=(\w+)", case_id))
    choices = {
        "collective": COLLECTIVES,
        "ranks": tuple(map(str, range(1, MOST_RANKS + 1))),
        "dtype": DTYPES,
    }
    if not all(given.get(name) in values for name, values in choices.items()):
        raise CannotRun(f"unknown case {case_id}: take its id from a report, with all parameters")
    ops = [op for op in OPS if op == given.get("op")]
    pool = catalogue([given["collective"]], [int(given["ranks"])], [given["dtype"]], ops)
    (case,) = pool.find(case_id)
    assert isinstance(case, RankCase)
    return case
