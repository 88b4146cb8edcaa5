"""What a kernel is asked to do in each case, and which of those tasks it is given."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from distcheck.conformance.checks.support.samples import numpy_dtype
from distcheck.conformance.kernels.samples import LAYOUTS, Sample

COLLECTIVES = ("all_reduce", "reduce", "reduce_scatter", "broadcast", "all_gather", "all_to_all")
REDUCTIONS = ("all_reduce", "reduce", "reduce_scatter")
OPS = ("sum", "mean", "prod", "min", "max")
DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "longdouble"),
    *("complex64", "complex128", "clongdouble"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
RANKS = range(1, 65)
MOST_RANKS = 1024

_IN_PARTS = ("reduce_scatter", "all_gather", "all_to_all")
_WITH_UNEQUAL_PARTS = ("ranks", "sizes", "shapes", "layouts")
_AWKWARD_RANKS = (1, 2, 3, 4, 5, 7, 8, 12)
_FEW_RANKS = (2, 3, 8)
_LARGE_SIZES = (4099, 65537, (1 << 20) + 3)
_SHAPES = [(), (1, 1), (0, 3), (3, 0), (3, 5), (13, 1), (2, 3, 4), (5, 1, 2, 1, 3)]
_ALL_COLUMNS = (41,)  # Enough elements for every column of a sample on a few ranks.


@dataclass(frozen=True)
class Task:
    clause: str
    """Without its area, such as `sizes`."""
    collective: str
    ranks: int
    root: int | None = None
    """Of a schedule that takes one."""
    sample: Sample | None = None
    """The arrays. A schedule is proven on symbols, and needs none."""

    @property
    def parameters(self) -> dict[str, object]:
        """Those of its case's id."""
        found: dict[str, object] = {"collective": self.collective, "ranks": self.ranks}
        if self.root is not None:
            found["root"] = self.root
        if sample := self.sample:
            found["dtype"] = sample.dtype
            if self.collective in REDUCTIONS:
                found["op"] = sample.op
            found["shape"] = "x".join(map(str, sample.shape)) or "scalar"
            if sample.layout != LAYOUTS[0]:
                found["layout"] = sample.layout.split()[0].lower()
            if self.collective in _IN_PARTS:
                found["parts"] = "equal" if sample.equal_parts else "unequal"
        return found

    @property
    def slowness(self) -> float:
        """A factor on the timeout. A schedule has about as many sends as its ranks squared."""
        if self.sample:
            return 1 + self.ranks * math.prod(self.sample.shape) / 500_000
        return 1 + (self.ranks / 256) ** 2


def on_symbols(collective: str, counts: Sequence[int], *, rooted: bool) -> Iterator[Task]:
    for ranks in counts:
        roots = range(ranks) if ranks <= 8 else [0, ranks // 2, ranks - 1]
        for root in roots if rooted else [None]:
            yield Task("proof", collective, ranks, root)


def on_arrays(
    collective: str, counts: Sequence[int], dtypes: Sequence[str] = (), ops: Sequence[str] = ()
) -> Iterator[Task]:
    """Small tasks come first in each clause, so that the first to fail is easy to read."""
    ops = (ops or OPS) if collective in REDUCTIONS else ["sum"]
    for clause, sample in _samples(ops, dtypes or DTYPES, counts):
        kind = numpy_dtype(sample.dtype).kind
        if not sample.shape and collective in _IN_PARTS:
            continue  # A scalar has no axis to cut or join.
        if sample.op in ("min", "max") and kind == "c":
            continue  # Complex numbers have no order.
        if clause == "out" and sample.op == "mean" and kind in "iu":
            continue  # The kernel chooses the dtype of that result.
        for each in _with_parts(collective, clause, sample):
            yield Task(clause, collective, sample.ranks, sample=each)


def _with_parts(collective: str, clause: str, sample: Sample) -> list[Sample]:
    """Many kernels take only parts of one size, so each sample is also tried with those."""
    if collective not in _IN_PARTS:
        return [sample]
    rows, *rest = sample.shape
    if collective == "all_gather":
        is_unequal = sample.ranks > 1 and rows > 0 and sample.layout != LAYOUTS[-1]
    else:
        is_unequal, rows = rows % sample.ranks > 0, rows + -rows % sample.ranks
    equal = replace(sample, shape=(rows, *rest), equal_parts=True)
    return [equal, sample] if is_unequal and clause in _WITH_UNEQUAL_PARTS else [equal]


def _samples(
    ops: Sequence[str], dtypes: Sequence[str], counts: Sequence[int]
) -> Iterator[tuple[str, Sample]]:
    ordered = [name for name in dtypes if numpy_dtype(name).kind != "c"]
    usual, op = "float32" if "float32" in dtypes else (ordered or dtypes)[0], ops[0]
    floats = [name for name in dtypes if numpy_dtype(name).kind not in "iu"]
    sums = [op for op in ops if op in ("sum", "mean")]
    few, awkward = _among(_FEW_RANKS, counts), _among(_AWKWARD_RANKS, counts)

    for n in counts:
        for each in ops if n <= 16 else dict.fromkeys([op, ops[n % len(ops)]]):
            yield "ranks", Sample(n, (n * math.ceil(1 + 18 / n),), usual, each)
    for n in awkward:
        for size in sorted({0, 1, 2, n - 1, n, n + 1, 2 * n + 1, 97, 256, 1000}):
            for each in ops if size <= 1 else [op]:
                yield "sizes", Sample(n, (size,), usual, each)
    for size, n in itertools.product(_LARGE_SIZES, _among((3, 4), counts)):
        for each in ops if size < 1 << 20 else [op]:
            if size * n < 1 << 26:
                yield "sizes", Sample(n, (size,), usual, each)
    for shape, n, each in itertools.product(_SHAPES, few[:2], ops):
        yield "shapes", Sample(n, shape, usual, each)
    for layout, n, shape in itertools.product(LAYOUTS[1:], few, [(24,), (4, 6), (2, 3, 4)]):
        for each in ops if (n, shape) == (few[0], (4, 6)) else [op]:
            yield "layouts", Sample(n, shape, usual, each, layout=layout)
    for n, dtype, each in itertools.product(_among((1, *_FEW_RANKS), counts), dtypes, ops):
        yield "dtypes", Sample(n, _ALL_COLUMNS, dtype, each)
    for clause, numbers, chosen in [
        ("cancellation", "cancelling", sums),
        ("range", "extreme", [op for op in ops if op != "prod"]),
        ("non_finite", "non-finite", ops),
    ]:
        for n, dtype, each in itertools.product(few, floats, chosen):
            yield clause, Sample(n, _ALL_COLUMNS, dtype, each, numbers)
    for n, each, layout in itertools.product(_among((1, 2, 3), counts), ops, LAYOUTS[:3]):
        yield "out", Sample(n, (4, 6), usual, each, layout=layout)
    for n, each in itertools.product(few, ops):
        yield "repeated", Sample(n, (24,), usual, each)


def _among(wanted: Sequence[int], allowed: Sequence[int]) -> list[int]:
    """Returns, for each rank count that is wanted, the nearest that the user allows."""
    return sorted({min(allowed, key=lambda count: abs(count - n)) for n in wanted})
