"""Kernels for `distcheck kernels`: unusual ones that are right, and subtly wrong ones."""

import ctypes
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from distcheck.reference.collectives import Schedule, Send, all_reduce, exact, ring


def copies(total, values):
    return [np.array(total) for _ in values]


def right_backwards(values):
    return copies(functools.reduce(np.add, values[::-1]), values)


def right_exactly(values, op, /):
    if values[0].size > 100:
        return all_reduce(values, op, algorithm="bruck")
    return tuple(copies(exact(values, op), values))


def right_stacked(*arguments, **options):
    return np.stack(all_reduce(*arguments, **options))


def right_schedule(count):
    up = ((r, 0, 0, True) for r in range(1, count))
    return Schedule(count, 1, [up, [Send(0, r, 0) for r in np.arange(1, count)]])


def _in_the_dtype(values, op, divide):
    """A mean of integers that keeps their dtype."""
    if op == "mean" and values[0].dtype.kind in "iu":
        return copies(np.asarray(divide(values), values[0].dtype), values)
    return all_reduce(values, op)


def right_rounds_down(values, op):
    return _in_the_dtype(values, op, lambda parts: all_reduce(parts)[0] // len(parts))


def right_truncates(values, op):
    def divide(parts):
        total = all_reduce(parts)[0]
        return (total - np.fmod(total, len(parts))) // len(parts)

    return _in_the_dtype(values, op, divide)


def divides_each_term(values, op):
    return _in_the_dtype(values, op, lambda parts: sum(x // len(parts) for x in parts))


def refuses_dtypes_and_hides_nan(values, op):
    if values[0].dtype.name not in ("float16", "float32", "float64"):
        raise TypeError(f"no kernel for {values[0].dtype}")
    return hides_nan(values, op)


right_object = ring.all_reduce(5)


def drops_the_odd_rank(values):
    return copies(all_reduce(values[: max(len(values) // 2 * 2, 1)])[0], values)


def drops_the_tail(values):
    results = all_reduce(values)
    for result, value in zip(results, values, strict=True):
        if tail := value.size % len(values):
            result.flat[-tail:] = value.flat[-tail:]
    return results


def skips_a_block(values):
    results = all_reduce(values)
    for result in results:
        result.flat[65536:65537] = 0
    return results


def ignores_strides(values):
    return [x.reshape(values[0].shape) for x in all_reduce([v.ravel("K") for v in values])]


def flattens(values):
    return all_reduce([value.ravel() for value in values])


def through_float64(values):
    wide = [v.astype("float64") if v.dtype.kind in "iu" else v for v in values]
    return [x.astype(values[0].dtype) for x in all_reduce(wide)]


def through_float32(values):
    narrow = [v.astype("float32") if v.dtype == "float64" else v for v in values]
    return [x.astype(values[0].dtype) for x in all_reduce(narrow)]


def widens(values):
    return copies(np.sum(values, 0), values)


def flushes_small_numbers(values):
    return all_reduce([np.where(abs(v) < 1e-20, np.zeros_like(v), v) for v in values])


def hides_nan(values, op):
    if op != "max":
        return all_reduce(values, op)
    return copies(functools.reduce(np.fmax, values), values)


def kahan(values):
    total, lost = np.zeros_like(values[0]), np.zeros_like(values[0])
    for value in values:
        term = value - lost
        total, lost = total + term, ((total + term) - total) - term
    return copies(total, values)


def mean_wraps_around(values, op):
    if op == "mean" and values[0].dtype.kind in "iu":
        return copies(all_reduce(values)[0] / len(values), values)
    return all_reduce(values, op)


def max_from_zero(values, op):
    return all_reduce([*values, *[np.zeros_like(values[0])] * (op == "max")], op)[: len(values)]


def counts_an_object_once(values):
    return copies(all_reduce(list({id(value): value for value in values}.values()))[0], values)


def in_place(values):
    for value in values[1:]:
        values[0] += value
    return copies(values[0], values)


def one_result_for_all(values):
    return all_reduce(values)[:1] * len(values)


def ignores_out(values, op="sum", *, algorithm="auto", out=None):
    return all_reduce(values, op)


def recycles_buffers(values, kept={}):  # noqa: B006
    key = len(values), values[0].shape, values[0].dtype
    kept[key] = all_reduce(values, out=kept.get(key))
    return kept[key]


def returns_the_total(values):
    return all_reduce(values)[0]


def returns_nothing(values):
    print("\x1b[31mred")


def raises(values):
    return values[len(values)]


def exits(values):
    sys.exit(0)


def wrong_at_37(ranks):
    return Schedule(ranks, ranks, ring.all_reduce(ranks).rounds[ranks == 37 :])


def always_four(ranks):
    return ring.all_reduce(4)


def bare_rounds(ranks):
    return ring.all_reduce(ranks).rounds


def flat_rounds(ranks):
    return Schedule(ranks, 1, [Send(0, 0, 0)])


def ignores_the_root(ranks, root):
    return ring.broadcast(ranks, 0)


def always_from_the_middle(values, root):
    return copies(values[len(values) // 2], values)


def max_ignores_strides(values, op):
    if op != "max":
        return all_reduce(values, op)
    return [x.reshape(values[0].shape) for x in all_reduce([v.ravel("K") for v in values], op)]


def hangs(values):
    """Holds the GIL, and has a process of its own."""
    if len(values) == 3:
        sleeper = subprocess.Popen(["sleep", "600"])
        Path("pids").write_text(f"{os.getpid()} {sleeper.pid}")
        re.match("(a+)+b", "a" * 99)
    return all_reduce(values)


def crashes(values):
    ctypes.string_at(0)


def needs_more(values, scale):
    return all_reduce(values)
