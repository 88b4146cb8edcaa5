"""The cases that try a function on arrays."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from distcheck.conformance.checks.support.samples import numpy_dtype
from distcheck.conformance.kernels.cases import KernelCase
from distcheck.conformance.kernels.judge import Kernel, judge, judge_out, judge_reuse
from distcheck.conformance.kernels.samples import LAYOUTS, Sample
from distcheck.conformance.kernels.symbols import RANKS, counted

IN_PARTS = ("reduce_scatter", "all_gather", "all_to_all")
JUDGES = {"out": judge_out, "repeated calls": judge_reuse}
"""Of the areas that have one of their own."""

_AWKWARD_RANKS = (1, 2, 3, 4, 5, 7, 8, 12)
_FEW_RANKS = (2, 3, 8)
_LARGE_SIZES = (4099, 65537, (1 << 20) + 3)
_SHAPES = [(), (1, 1), (0, 3), (3, 0), (3, 5), (13, 1), (2, 3, 4), (5, 1, 2, 1, 3)]
_ALL_COLUMNS = (41,)  # Enough elements for every column of a sample on a few ranks.


def array_cases(
    kernel: Kernel, ops: Sequence[str], dtypes: Sequence[str], counts: Sequence[int] = ()
) -> Iterator[KernelCase]:
    """Small cases come first in each area, so that the first to fail is easy to read."""
    for area, sample in samples(kernel.collective, ops, dtypes, counts):
        if area == "out" and "out" not in kernel.takes:
            continue
        facets = {"ranks": str(sample.ranks), "dtype": sample.dtype}
        words = [kernel.collective, counted(sample.ranks), sample.dtype, f"shape {sample.shape}"]
        if kernel.reduces:
            facets["op"] = sample.op
            words.append(sample.op)
        words += [sample.layout] * (sample.layout != LAYOUTS[0])
        run = functools.partial(_try, area, kernel, sample)
        yield KernelCase(area, ", ".join(words), run, facets, slowness(sample))


def _try(area: str, kernel: Kernel, sample: Sample) -> None:
    JUDGES.get(area, judge)(kernel, sample)


def slowness(sample: Sample) -> float:
    return 1 + sample.ranks * math.prod(sample.shape) / 500_000


def samples(
    collective: str, ops: Sequence[str], dtypes: Sequence[str], counts: Sequence[int]
) -> Iterator[tuple[str, Sample]]:
    """Each with its area."""
    for area, sample in _samples(ops, dtypes, counts):
        if not sample.shape and collective in IN_PARTS:
            continue  # A scalar has no axis to cut or join.
        if sample.op in ("min", "max") and numpy_dtype(sample.dtype).kind == "c":
            continue  # Complex numbers have no order.
        yield area, sample


def _samples(
    ops: Sequence[str], dtypes: Sequence[str], counts: Sequence[int]
) -> Iterator[tuple[str, Sample]]:
    usual, op = "float32" if "float32" in dtypes else dtypes[0], ops[0]
    floats = [name for name in dtypes if numpy_dtype(name).kind not in "iu"]
    sums = [op for op in ops if op in ("sum", "mean")]
    few, awkward = _among(_FEW_RANKS, counts), _among(_AWKWARD_RANKS, counts)

    for n in counts or RANKS:
        for each in ops if n <= 16 else dict.fromkeys([op, ops[n % len(ops)]]):
            yield "rank counts", Sample(n, (n * math.ceil(1 + 18 / n),), usual, each)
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
        yield "layouts", Sample(n, shape, usual, op, layout=layout)
    for n, dtype, each in itertools.product(_among((1, *_FEW_RANKS), counts), dtypes, ops):
        yield "dtypes", Sample(n, _ALL_COLUMNS, dtype, each)
    for area, numbers, chosen in [
        ("cancellation", "cancelling", sums),
        ("range", "extreme", [op for op in ops if op != "prod"]),
        ("NaN and infinity", "non-finite", ops),
    ]:
        for n, dtype, each in itertools.product(few, floats, chosen):
            yield area, Sample(n, _ALL_COLUMNS, dtype, each, numbers)
    for n, each, layout in itertools.product(_among((1, 2, 3), counts), ops, LAYOUTS[:3]):
        yield "out", Sample(n, (4, 6), usual, each, layout=layout)
    for n, each in itertools.product(few, ops):
        yield "repeated calls", Sample(n, (24,), usual, each)


def _among(wanted: Sequence[int], allowed: Sequence[int]) -> list[int]:
    """Returns, for each rank count that is wanted, the nearest that the user allows."""
    return sorted({min(allowed or [n], key=lambda count: abs(count - n)) for n in wanted})
