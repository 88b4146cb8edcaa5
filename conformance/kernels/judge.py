"""Calls a function on one sample, and holds what it does against the oracle."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distcheck.conformance.kernels.faults import KernelFault, recorded
from distcheck.conformance.kernels.samples import Sample, arrange
from distcheck.conformance.kernels.tasks import REDUCTIONS
from distcheck.reference.collectives import error_bound, exact, within
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.oracle import widen

ALIKE = ("all_reduce", "all_gather", "broadcast")
"""Those that give every rank the same."""
_CHANGED = "changed input"


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    """Takes the values, and by keyword those of `op`, `root` and `out` that are in `takes`."""
    collective: str
    takes: frozenset[str]
    rank: int | None = None
    """With one, the function takes and returns just the array of this rank."""

    @property
    def reduces(self) -> bool:
        return self.collective in REDUCTIONS


def options_of(collective: str) -> frozenset[str]:
    """The arguments, besides the values, that a kernel for `collective` is given if it has them."""
    has = {
        "op": collective in REDUCTIONS,
        "root": collective in ("reduce", "broadcast"),
        "out": True,
    }
    return frozenset(name for name in has if has[name])


class _Due(NamedTuple):
    """What one rank must receive."""

    value: Array
    bound: Array
    column: Array | None = None
    """For a reduction, which column of the sample each element comes from."""


class Call:
    """The inputs of one call, and what is due to each rank."""

    def __init__(self, kernel: Kernel, sample: Sample) -> None:
        self.kernel, self.sample = kernel, sample
        self.root = sample.root if "root" in kernel.takes else 0
        self.columns, index = sample.draw()
        self.originals = [np.array(row[index]) for row in self.columns]
        is_ragged = not sample.equal_parts and sample.layout != "one array on all ranks"
        if kernel.collective == "all_gather" and is_ragged:
            self.originals = [x[rank % 3 :] for rank, x in enumerate(self.originals)]
        self.inputs = [arrange(x.copy(), sample.layout, r) for r, x in enumerate(self.originals)]
        if sample.layout == "one array on all ranks":
            self.inputs = self.inputs[:1] * sample.ranks
        self.due = self._reduced(index) if kernel.reduces else self._moved()
        self._judged = [rank for rank in self.due if kernel.rank in (None, rank)]

    def _reduced(self, index: Array) -> dict[int, _Due]:
        ranks, rows, op = self.sample.ranks, list(self.columns), self.sample.op
        # Adding a zero rounds nothing, so the fullest column sets the bound of a sum.
        terms = np.count_nonzero(self.columns, axis=0).max(initial=1) if op == "sum" else ranks
        value, bound = exact(rows, op), error_bound(rows, op, depth=int(terms) - 1)
        if self.kernel.collective == "reduce_scatter":
            parts = enumerate(np.array_split(index, ranks))
            return {rank: _Due(value[part], bound[part], part) for rank, part in parts}
        due = _Due(np.asarray(value[index]), np.asarray(bound[index]), index)
        receivers = [self.root] if self.kernel.collective == "reduce" else range(ranks)
        return dict.fromkeys(receivers, due)

    def _moved(self) -> dict[int, _Due]:
        ranks = self.sample.ranks
        if self.kernel.collective == "broadcast":
            values = [self.originals[self.root]] * ranks
        elif self.kernel.collective == "all_gather":
            values = [np.concatenate(self.originals)] * ranks
        else:
            parts = [np.array_split(array, ranks) for array in self.originals]
            values = [np.concatenate(column) for column in zip(*parts, strict=True)]
        return {rank: _Due(x, np.broadcast_to(0, x.shape)) for rank, x in enumerate(values)}

    def make(self, out: list[Array] | None = None) -> dict[int, Array]:
        """Calls the kernel, and returns the results that are due once their form is right."""
        options = {"op": self.sample.op, "root": self.root, "out": out}
        given = {k: v for k, v in options.items() if k in self.kernel.takes and v is not None}
        values = list(self.inputs)
        try:
            returned = self._invoke(values, given)
        except BaseException as error:
            raise KernelFault.of(error) from error
        results = self._one_per_rank(returned)
        self._require_inputs_unchanged(values)
        return results

    def _invoke(self, values: list[Array], options: dict[str, Any]) -> Any:
        if (rank := self.kernel.rank) is None:
            return self.kernel.function(values, **options)
        own = {"out": options["out"][rank]} if "out" in options else {}
        return [self.kernel.function(values[rank], **options | own)] * len(values)

    def _one_per_rank(self, returned: Any) -> dict[int, Array]:
        ranks = self.sample.ranks
        stacked = isinstance(returned, np.ndarray) and returned.ndim > len(self.sample.shape)
        if not stacked and not isinstance(returned, list | tuple):
            raise KernelFault(
                f"it returned {type(returned).__name__}, not a list of one array per rank"
            )
        if len(returned) != ranks:
            raise KernelFault(f"it returned {len(returned)} results for {ranks} ranks")
        for rank in self._judged:
            if not isinstance(returned[rank], np.ndarray | np.generic):
                raise KernelFault(
                    f"rank {rank} got {type(returned[rank]).__name__}, not a NumPy array",
                    "no array",
                )
        return {rank: np.asarray(returned[rank]) for rank in self._judged}

    def _require_inputs_unchanged(self, values: list[Array]) -> None:
        if list(map(id, values)) != list(map(id, self.inputs)):
            raise KernelFault("it changed the list of inputs that it was given")
        for rank, (now, before) in enumerate(zip(self.inputs, self.originals, strict=True)):
            if (now.shape, now.dtype) != (before.shape, before.dtype):
                raise KernelFault(
                    f"it changed the shape or dtype of the input of rank {rank}", _CHANGED
                )
            if (at := _first(~_same_bits(now, before))) is not None:
                what = f"it changed the input of rank {rank}, at {list(at)}"
                raise KernelFault(
                    what, _CHANGED, expected=recorded(before[at]), got=recorded(now[at])
                )

    def require_right(self, results: dict[int, Array]) -> None:
        for rank, got in results.items():
            self._require_due(rank, got)
        if self.kernel.collective in ALIKE and self.kernel.rank is None:
            for rank, got in results.items():
                if (at := _first(~_same_bits(got, results[0]))) is not None:
                    raise KernelFault(
                        f"ranks 0 and {rank} are not bitwise equal, at {list(at)}",
                        "ranks differ",
                        expected=recorded(results[0][at]),
                        got=recorded(got[at]),
                    )
        others = {f"the input of rank {rank}": array for rank, array in enumerate(self.inputs)}
        for rank, got in results.items():
            for name, other in others.items():
                if np.shares_memory(got, other):
                    raise KernelFault(
                        f"the result of rank {rank} shares memory with {name}", "shared memory"
                    )
            others[f"the result of rank {rank}"] = got

    def _require_due(self, rank: int, got: Array) -> None:
        due = self.due[rank]
        rounded = self.rounded(rank) if got.dtype.name == self.sample.dtype else None
        for what in ["shape"] if rounded else ["shape", "dtype"]:
            expected, found = getattr(due.value, what), getattr(got, what)
            if expected != found:
                raise KernelFault(
                    f"rank {rank} got the wrong {what}",
                    f"wrong {what}",
                    expected=str(expected),
                    got=str(found),
                )
        if rounded:
            wrong = np.asarray((got < rounded[0]) | (got > rounded[1]))
        else:  # Most elements of most results are the oracle's, and this finds them quickly.
            wrong = np.asarray(got != due.value)
            wrong[wrong] = ~within(got[wrong], due.value[wrong], due.bound[wrong])
        if (at := _first(wrong)) is None:
            return
        expected, bound = due.value[at], due.bound[at]
        evidence: dict[str, Any] = {}
        if due.column is not None:
            terms = self.columns[:, due.column[at]]
            evidence["inputs"] = {"replicas": list(map(recorded, terms))}
            evidence["symptom"] = _symptom(terms, self.sample.op, got[at], expected, bound)
        stated = recorded(expected)
        if rounded:
            stated, bound = " or ".join(dict.fromkeys(str(end[at]) for end in rounded)), 0
        raise KernelFault(
            f"rank {rank} is wrong at {list(at)} ({wrong.sum():,} of {wrong.size:,} are wrong)",
            "NaN is lost" if expected != expected else "wrong value",
            expected=stated,
            got=str(got[at]) if rounded else recorded(got[at]),
            bound=min(float(bound), sys.float_info.max),
            **evidence,
        )

    def rounded(self, rank: int) -> tuple[Array, Array] | None:
        """For a mean of integers, the least and the most that a result in their dtype may be.

        It may be rounded either way. Where the sum itself is beyond the dtype, anything goes.
        """
        dtype, column = self.columns.dtype, self.due[rank].column
        if column is None or self.sample.op != "mean" or dtype.kind not in "iu":
            return None
        limits, sums = np.iinfo(dtype), self.columns.astype(object).sum(0)
        fits = (limits.min <= sums) & (sums <= limits.max)
        least = np.where(fits, sums // self.sample.ranks, limits.min).astype(dtype)
        most = np.where(fits, -(-sums // self.sample.ranks), limits.max).astype(dtype)
        return np.asarray(least[column]), np.asarray(most[column])


def judge(kernel: Kernel, sample: Sample) -> dict[int, Array]:
    """Like the other two judges, it returns the results if they are right."""
    call = Call(kernel, sample)
    call.require_right(results := call.make())
    return results


def judge_out(kernel: Kernel, sample: Sample) -> dict[int, Array]:
    """Results go into `out`, whatever it held and however it is laid out."""
    call = Call(kernel, sample)
    models = [call.due.get(rank, call.due[call.root]).value for rank in range(sample.ranks)]
    out = [arrange(np.full_like(x, 77), sample.layout, rank) for rank, x in enumerate(models)]
    results = call.make(list(out))
    for rank, got in results.items():
        if got.shape != out[rank].shape or not _same_bits(got, out[rank]).all():
            raise KernelFault(
                f"out[{rank}] does not hold the result of rank {rank}", "out is unused"
            )
    call.require_right({rank: out[rank] for rank in results})
    return results


def judge_reuse(kernel: Kernel, sample: Sample) -> dict[int, Array]:
    """A later call, on the same arrays with other numbers, leaves earlier results as they were."""
    first, second = Call(kernel, sample), Call(kernel, dataclasses.replace(sample, seed=1))
    try:
        first.require_right(results := first.make())
    except KernelFault as fault:
        if kernel.rank is not None and not fault.raised:
            with contextlib.suppress(KernelFault):
                second.make()  # The other ranks may be waiting in it.
        raise
    kept = {rank: got.copy() for rank, got in results.items()}
    for reused, numbers in zip(first.inputs, second.inputs, strict=True):
        reused[...] = numbers
    second.inputs = first.inputs
    second.require_right(second.make())
    for rank, got in results.items():
        if not _same_bits(got, kept[rank]).all():
            what = f"a second call overwrote the result that rank {rank} had from the first"
            raise KernelFault(what, "overwritten result")
    return results


JUDGES = {"out": judge_out, "repeated": judge_reuse}
"""Of the clauses that have one of their own."""


def _same_bits(a: Array, b: Array) -> Array:
    """Compares by value and sign: a longdouble has padding, and one NaN is as good as another."""
    if a.dtype.kind in "iu":
        return np.asarray(a == b)
    if a.dtype.kind == "c":
        return np.asarray(_same_bits(a.real, b.real) & _same_bits(a.imag, b.imag))
    return np.asarray((a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b))


def _first(mask: Array) -> tuple[int, ...] | None:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))) if mask.any() else None


def _symptom(terms: Array, op: str, got: Any, expected: Any, bound: Any) -> str:
    """Names the one rank, if there is one, whose loss or doubling explains a wrong sum or mean."""
    if op not in ("sum", "mean"):
        return ""
    got, expected, terms = (widen(np.asarray(x)) * np.longdouble(1) for x in (got, expected, terms))
    shares = terms / len(terms) if op == "mean" else terms
    causes = [
        f"as if the contribution of rank {rank} were {fate}"
        for rank, share in enumerate(shares)
        for fate, sign in [("missing", -1), ("doubled", 1)]
        if np.isfinite(expected + share) and abs(got - (expected + sign * share)) <= 2 * bound
    ]
    return causes[0] if len(causes) == 1 else ""
