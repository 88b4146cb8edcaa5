"""The collectives on arrays, held to the oracle, and the oracle held to what is known."""

import inspect
import itertools
import math
import re
import threading
import time
import tracemalloc
import zlib

import numpy as np
import pytest
from helpers import ROOT
from ml_dtypes import bfloat16

from distcheck.conformance.checks.support.samples import numpy_dtype
from distcheck.conformance.kernels.samples import LAYOUTS, Sample, arrange
from distcheck.conformance.kernels.tasks import DTYPES, OPS
from distcheck.reference import collectives as c
from distcheck.reference.collectives.tuned import blocks, threads

EVERY_ALGORITHM = ("auto", *c.ALGORITHMS)


def draw(random, ranks, shape, dtype, op):
    numbers = "ordinary"
    if op in ("sum", "mean"):
        numbers = random.choice(["ordinary", "cancelling", "extreme", "non-finite"])
    columns, index = Sample(ranks, shape, dtype, op, numbers, seed=random.integers(99)).draw()
    layout = random.choice(LAYOUTS)
    return [arrange(np.array(row[index]), layout, rank) for rank, row in enumerate(columns)]


def assert_results(results, inputs, expected, bounds=None):
    assert len(results) == len(expected)
    for rank, (got, due) in enumerate(zip(results, expected, strict=True)):
        assert (got.shape, got.dtype) == (due.shape, due.dtype)
        assert c.within(got, due, bounds[rank] if bounds else 0).all()
        assert not any(np.shares_memory(got, other) for other in [*inputs, *results[:rank]])


@pytest.mark.parametrize("algorithm", EVERY_ALGORITHM)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_collective_agrees_with_the_oracle(algorithm, dtype):
    random = np.random.default_rng(zlib.crc32(f"{algorithm} {dtype}".encode()))
    for op in OPS:
        n, shape = int(random.integers(1, 10)), tuple(map(int, random.integers(1, 5, 2)))
        shape = (*shape, 0) if random.random() < 0.1 else shape
        root, axis, other = random.integers(n), *random.integers(-len(shape), len(shape), 2)
        values = draw(random, n, shape, dtype, op)
        before = [value.copy() for value in values]

        def run(collective, *arguments, values=values):
            return collective(values, *arguments, algorithm=algorithm)

        def bound(name, n=n, root=root, values=values, op=op):
            if algorithm == "auto":
                return c.error_bound(values, op)
            proof = c.verify(c.schedule_for(algorithm, n, name, root=root), name, root=root)
            return c.error_bound(values, op, depth=proof.depth)

        total = c.exact(values, op)
        results = run(c.all_reduce, op)
        assert_results(results, values, [total] * n, [bound("all_reduce")] * n)
        assert_results(results, values, results[:1] * n)
        due = [total if r == root else values[r].astype(total.dtype) for r in range(n)]
        assert_results(run(c.reduce, op, root), values, due, [bound("reduce")] * n)
        parts, bounds = (np.array_split(x, n, axis) for x in (total, bound("reduce_scatter")))
        assert_results(run(c.reduce_scatter, op, axis), values, parts, bounds)

        assert_results(run(c.broadcast, root), values, [values[root]] * n)
        uneven = [np.delete(x, slice(rank % 3), axis) for rank, x in enumerate(values)]
        gathered = run(c.all_gather, axis, values=uneven)
        assert_results(gathered, uneven, [np.concatenate(uneven, axis)] * n)
        cut = [np.array_split(x, n, axis) for x in values]
        due = [np.concatenate([pieces[rank] for pieces in cut], other) for rank in range(n)]
        assert_results(run(c.all_to_all, axis, other), values, due)
        sources = random.integers(n, size=n - 1)
        due = [*(values[source] for source in sources), np.zeros_like(values[0])]
        assert_results(run(c.permute, zip(sources, range(n), strict=False)), values, due)
        assert_results(values, [], before)


@pytest.mark.parametrize("algorithm", EVERY_ALGORITHM)
def test_a_sparse_all_reduce_agrees_with_the_dense_oracle(algorithm):
    random = np.random.default_rng(0)
    for dtype, op in itertools.product(DTYPES, ["sum", "mean"]):
        n = int(random.integers(1, 7))
        dense = [np.ascontiguousarray(x) for x in draw(random, n, (5, 2), dtype, op)]
        kept = [random.permutation(5)[: random.integers(5)] for _ in dense]
        for x, rows in zip(dense, kept, strict=True):
            x[np.setdiff1d(range(5), rows)] = 0
        values = [(rows, x[rows]) for x, rows in zip(dense, kept, strict=True)]
        used = np.unique(np.concatenate(kept))
        results = c.sparse_all_reduce(values, op, algorithm=algorithm)
        assert_results([r.indices for r in results], kept, [used] * n)
        due, bound = c.exact(dense, op)[used], c.error_bound(dense, op)[used]
        assert_results([r.rows for r in results], dense, [due] * n, [bound] * n)


def test_repeated_sparse_indices_add_up():
    [_, (indices, rows)] = c.sparse_all_reduce([([9, 2, 9], [1.0, 2.0, 4.0]), ([], [])], "mean")
    assert (indices.tolist(), rows.tolist()) == ([2, 9], [1, 2.5])


@pytest.mark.parametrize("algorithm", EVERY_ALGORITHM)
def test_awkward_arrays(algorithm):
    def all_reduce(values, op="sum"):
        return c.all_reduce(values, op, algorithm=algorithm)

    assert_results(all_reduce([1, 2, 4], "mean"), [], [np.array(7 / 3)] * 3)
    swapped = np.arange(3, dtype=">f4")
    assert_results(all_reduce([swapped] * 3, "mean"), [swapped], [swapped] * 3)
    large = np.full(2, 60000, "float16")
    assert_results(all_reduce([large] * 3, "mean"), [], [large] * 3)
    assert all_reduce([np.int8([127]), np.int8([1])])[0] == -128
    assert len({x.tobytes() for x in all_reduce([[0.0, -0.0], [-0.0, 0.0]], "min")}) == 1
    assert c.all_gather([["a"], ["b"]], algorithm=algorithm)[1].tolist() == ["a", "b"]


def test_the_oracle_rounds_once_and_to_even():
    random = np.random.default_rng(0)
    terms = np.ldexp(random.normal(size=(6, 200)), random.integers(-60, 60, (6, 200)))
    assert c.exact(list(terms)).tolist() == [math.fsum(column) for column in terms.T]
    for dtype in [np.float16, bfloat16, np.float32, np.float64, np.longdouble]:
        pair = np.ldexp(random.normal(size=(2, 300)), random.integers(-20, 12, 300)).astype(dtype)
        with np.errstate(over="ignore"):  # One operation is correctly rounded by the hardware.
            assert_results([c.exact(list(pair))], [], [pair[0] + pair[1]])
            assert_results([c.exact(list(pair), "prod")], [], [pair[0] * pair[1]])
    assert c.exact(np.float32([2**24, 1])) == 2**24
    assert c.exact(np.float32([2**24, 1, 2**-60])) == 2**24 + 2  # Rounding twice gives 2**24.
    assert c.exact([1e308, 1e308, -1e308]) == 1e308
    assert c.exact([1e308, 1e308, -np.inf]) == -np.inf
    assert np.signbit(c.exact([-0.0, -0.0]))
    assert c.exact([2**63 - 1, 2**63 - 1], "mean") == 2.0**63
    assert c.exact([1 + 2j, 3 - 1j], "prod") == 5 + 5j


def test_the_bound_is_nearly_reached_and_follows_the_depth():
    values = np.float32([1, *[2**-24] * 63])  # Each addition in turn loses all that it can.
    error = abs(c.all_reduce(values)[0] - c.exact(values))
    assert 0.95 * c.error_bound(values) < error <= c.error_bound(values)
    assert c.error_bound(values, depth=6) < error / 8
    got, expected = [np.nan, np.inf, 1, 1, -np.inf], [np.nan, np.inf, np.nan, 3, np.inf]
    assert c.within(got, expected, 1).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("algorithm", ["auto", "bruck"])
def test_replica_groups(algorithm):
    values, groups = [[1], [2, 2], [4], [8, 8], [16]], [[4, 0, 2], [1, 3]]

    def run(collective, *arguments, **options):
        results = c.in_groups(
            collective, groups, values, *arguments, algorithm=algorithm, **options
        )
        return [x.tolist() for x in results]

    out = [np.zeros(len(value), int) for value in values]
    assert run(c.all_reduce, out=out) == [[21], [10, 10], [21], [10, 10], [21]]
    assert out[3].tolist() == [10, 10]
    assert run(c.broadcast, root=1) == [[1], [8, 8], [1], [8, 8], [1]]
    assert run(c.all_gather)[:2] == [[16, 1, 4], [2, 2, 8, 8]]
    sparse = c.in_groups(c.sparse_all_reduce, groups, [([0], value[:1]) for value in values])
    assert [x.rows.tolist() for x in sparse] == [[21], [10], [21], [10], [21]]


def test_a_schedule_of_ones_own_runs_once_it_is_proven():
    swap = c.Schedule(2, 1, [[c.Send(0, 1, 0, True), c.Send(1, 0, 0, True)]])
    assert c.all_reduce([1, 2], algorithm=swap) == [3, 3]
    with pytest.raises(c.ScheduleError, match="by mistake"):
        c.broadcast([1, 2], algorithm=swap)
    with pytest.raises(ValueError, match="for 2 ranks, not 3"):
        c.all_reduce([1, 2, 3], algorithm=swap)


@pytest.mark.parametrize("algorithm", ["auto", "ring"])
def test_bad_arguments_are_refused_before_anything_is_written(algorithm):
    x, y, first, second = np.ones(2), np.ones(2), np.zeros(2), np.zeros(2)
    flat = np.lib.stride_tricks.as_strided(second, (2,), (0,))
    for message, collective, arguments, last in [
        ("at least one rank", c.reduce, [[]], second),
        (
            r"shape is \(2,\) on rank 0 but \(3,\) on rank 1",
            c.all_to_all,
            [[x, np.ones(3)]],
            second,
        ),
        ("dtype is", c.permute, [[x, y.astype(int)], []], second),
        ("unknown op 'SUM'", c.reduce_scatter, [[x, y], "SUM"], second),
        ("root -1 is not", c.reduce, [[x, y], "sum", -1], second),
        ("no axis 1", c.reduce_scatter, [[x, y], "sum", 1], second),
        ("target of two", c.permute, [[x, y], [(0, 1), (1, 1)]], second),
        (r"out\[1\] overlaps an input", c.all_reduce, [[x, y]], x),
        (r"out\[1\] overlaps an input", c.broadcast, [[x, y]], y[::-1]),
        ("another output", c.all_reduce, [[x, y]], first),
        ("overlaps itself", c.all_reduce, [[x, y]], flat),
        ("writable float64", c.all_reduce, [[x, y]], np.zeros(2, "float32")),
        ("rank 1 .* named 0 times", c.in_groups, [c.all_reduce, [[0]], [x, y]], second),
        ("overlaps", c.in_groups, [c.all_reduce, [[0], [1]], [x, y]], x),
        (r"group \[1\].*root 1", c.in_groups, [c.broadcast, [[1], [0]], [x, y], 1], second),
    ]:
        with pytest.raises(ValueError, match=message):
            collective(*arguments, algorithm=algorithm, out=[first, last])
    assert np.array_equal([x, y, first, second], [[1, 1], [1, 1], [0, 0], [0, 0]])
    with pytest.raises(TypeError, match="needs numbers, not bool"):
        c.all_reduce([True], algorithm=algorithm)
    for value in [([-1], [1]), ([0.5], [1]), ([0, 1], [1]), x]:
        with pytest.raises(ValueError, match="rank 0"):
            c.sparse_all_reduce([value], algorithm=algorithm)


def test_the_short_cut_for_small_calls_changes_no_result_and_no_refusal():
    x, y, frozen = (
        np.array([1e38, 2, 3], "float32") * 3,
        np.ones(3, "float32"),
        np.zeros(3, "float32"),
    )
    frozen.flags.writeable = False
    spare, other = np.zeros(3, "float32"), np.zeros(3, "float32")
    inputs = [x, y, y[::-1], spare[:], np.asarray(memoryview(spare)), np.ones(3), y[:1], [1, 2, 3]]
    outputs = [other, spare, spare[:], x, y, frozen, np.zeros(3), np.zeros((1, 3), "float32"), None]

    def outcome(*arguments, **options):
        try:
            return [result.tobytes() for result in c.all_reduce(*arguments, **options)]
        except ValueError as error:
            return str(error)

    for value, last, op in itertools.product(inputs, outputs, ["sum", "max", "SUM"]):
        short = outcome([x, value], op, out=[spare, last])
        spare[:] = 0
        assert short == outcome((x, value), op, out=(spare, last))  # Tuples take the long way.
        spare[:] = 0


def test_the_signature_of_all_reduce_is_fixed():
    signature = inspect.signature(c.all_reduce)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    assert str(inspect.Signature(bare)) == "(values, op='sum', *, algorithm='auto', out=None)"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize("layout", ["C order", "Fortran order", "mixed layouts"])
def test_the_tuned_path_gives_the_same_bits_on_any_thread_count(monkeypatch, dtype, layout):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 256)
    monkeypatch.setattr(blocks, "_local", threading.local())
    monkeypatch.setattr(threads, "BYTES_PER_THREAD", 256)
    columns, index = Sample(5, (3, 7, 101), dtype, "mean").draw()
    values = [arrange(row[index], layout, rank) for rank, row in enumerate(columns)]
    due, bound = c.exact(columns, "mean")[index], c.error_bound(columns, "mean")[index]
    found = set()
    for count, cached in itertools.product((1, 2, 3, 7), (0, blocks.CACHED_BYTES)):
        monkeypatch.setattr(blocks, "CACHED_BYTES", cached)
        monkeypatch.setenv("DISTCHECK_THREADS", str(count))
        assert threads.count_for(5 * values[0].nbytes) == count
        out = [arrange(np.zeros(index.shape, numpy_dtype(dtype)), layout, r) for r in range(5)]
        assert_results(c.all_reduce(values, "mean", out=out), values, [due] * 5, [bound] * 5)
        found |= {result.tobytes() for result in out}
    assert len(found) == 1


def test_a_large_call_takes_the_short_cut_to_the_same_bits():
    values = list(np.random.default_rng(0).random((3, blocks.BLOCK_BYTES // 4 + 5), "float32"))
    due = values[0] + values[1] + values[2]
    assert [np.array_equal(got, due) for got in c.all_reduce(values)] == [True] * 3


def test_threads_are_waited_for_and_their_errors_are_raised():
    both, done = threading.Barrier(2, timeout=30), []

    def work(item):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.05)
            raise MemoryError("in a helper")
        done.append(item)

    with pytest.raises(MemoryError, match="in a helper"):
        threads.share_out(work, range(2), 2)
    assert len(done) == 1


@pytest.mark.parametrize(("dtype", "layout"), [("int32", "strided"), ("float16", "mixed layouts")])
def test_the_tuned_path_makes_no_temporary_of_full_size(monkeypatch, dtype, layout):
    monkeypatch.setenv("DISTCHECK_THREADS", "1")
    values = [arrange(np.ones((2, 1 << 20), dtype), layout, rank) for rank in range(2)]
    out = c.all_reduce(values, "mean")
    tracemalloc.start()
    c.all_reduce(values, "mean", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * blocks.BLOCK_BYTES < values[0].nbytes


def test_the_manuals_examples_run():
    examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "kernels.md").read_text())
    assert examples
    exec("".join(examples), {})
