"""What the suite cannot ask of the reference: its own guarantees."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distcheck.adapters.tf.modes import Eager
from distcheck.conformance.checks.concat import cross_replica_concat
from distcheck.conformance.suite.encoding import same
from distcheck.conformance.suite.trial import Trial
from distcheck.reference import collectives, tf
from distcheck.reference.collectives import operations, ring
from distcheck.reference.collectives.schedule import execute as run_schedule
from distcheck.reference.strategies.multi_worker import Cluster


def mirrored(replicas):
    return tf.distribute.MirroredStrategy([f"/cpu:{i}" for i in range(replicas)])


@pytest.mark.parametrize("ranks", range(1, 10))
def test_the_ring_gives_every_rank_each_contribution_once(ranks):
    schedule = ring.all_reduce(ranks)
    held = [{chunk: [(rank, chunk)] for chunk in range(ranks)} for rank in range(ranks)]
    run_schedule(schedule, held, lambda a, b: a + b)
    for chunks in held:
        for chunk, terms in chunks.items():
            assert sorted(terms) == [(rank, chunk) for rank in range(ranks)]
    assert len(schedule.rounds) == 2 * (ranks - 1)
    assert all(s.target == (s.source + 1) % ranks for sends in schedule.rounds for s in sends)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.integers(1, 6),
    st.lists(st.integers(0, 4), max_size=3),
    st.sampled_from(["sum", "mean", "prod", "min", "max"]),
    st.sampled_from(["int64", "float32", "float64"]),
)
def test_all_reduce_agrees_with_numpy(ranks, shape, op, dtype):
    stacked = np.random.default_rng(0).integers(-3, 4, (ranks, *shape)).astype(dtype)
    inputs = [np.array(x) for x in stacked]
    results = collectives.all_reduce(inputs, op)
    for index, result in enumerate(results):
        np.testing.assert_array_equal(result, getattr(np, op)(stacked, 0))
        assert not any(np.shares_memory(result, other) for other in inputs + results[:index])
    np.testing.assert_array_equal(inputs, stacked)


def test_results_go_into_out():
    out = [np.zeros(3), np.zeros(3)]
    results = collectives.all_gather([[1.0], [2.0, 3.0]], out=out)
    assert [a is b for a, b in zip(results, out, strict=True)] == [True, True]
    np.testing.assert_array_equal(out, [[1, 2, 3]] * 2)
    np.testing.assert_array_equal(collectives.broadcast([[1], [2], [3]], root=1), [[2]] * 3)


def test_bad_arguments_are_refused_before_anything_is_written():
    x, out = np.ones(2), np.zeros(2)
    for message, arguments, options in [
        ("at least one rank", [[]], {}),
        ("shape is", [[x, np.ones(3)]], {}),
        ("dtype is", [[x, x.astype("float32")]], {}),
        ("unknown op", [[x], "median"], {}),
        ("unknown algorithm", [[x]], {"algorithm": "magic"}),
        ("overlaps", [[x, x]], {"out": [out, x[::-1]]}),
    ]:
        with pytest.raises(ValueError, match=message):
            collectives.all_reduce(*arguments, **options)
    assert (x.tolist(), out.tolist()) == ([1, 1], [0, 0])


def test_strategies_communicate_through_the_schedule(monkeypatch):
    monkeypatch.setattr(operations, "execute", lambda *_: None)
    strategy = mirrored(3)
    result = strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", 1.0))
    assert [x.numpy() for x in strategy.experimental_local_results(result)] == [1, 1, 1]


def test_replicas_that_disagree_are_named():
    def step():
        context = tf.distribute.get_replica_context()
        context.all_reduce(["SUM", "MEAN"][context.replica_id_in_sync_group.numpy()], 1.0)

    with pytest.raises(RuntimeError, match=r"0 is at all_reduce\(SUM\), replica 1 is at .*MEAN"):
        mirrored(2).run(step)


def test_the_tape_agrees_with_finite_differences():
    def loss(w):
        hidden = tf.maximum(tf.matmul(np.float64([[1, -2], [3, 1]]), w), 0.1) / (w[0] + 5)
        return tf.reduce_sum(tf.square(tf.stack([hidden, 1 - hidden * w])))

    start = np.float64([[0.3, -0.7], [0.2, 0.9]])
    w = tf.Variable(start)
    with tf.GradientTape() as tape:
        value = loss(w)
    steps = np.eye(4).reshape(4, 2, 2) * 1e-6
    slopes = [(loss(tf.constant(start + h)) - loss(tf.constant(start - h))).numpy() for h in steps]
    np.testing.assert_allclose(
        tape.gradient(value, w).numpy().ravel(), np.array(slopes) / 2e-6, 1e-6
    )


def test_the_reference_imports_no_tensorflow(execute):
    code = "import sys; from distcheck.reference import tf; assert 'tensorflow' not in sys.modules"
    assert execute(sys.executable, "-c", code).code == 0


@pytest.mark.parametrize(
    ("sample", "passes"), [("float32", True), ("int32", False), ("non_finite", False)]
)
def test_concatenation_by_mask_and_sum_is_caught(monkeypatch, sample, passes):
    def mask_and_sum(x):
        context = tf.distribute.get_replica_context()
        mask = tf.reshape(tf.one_hot(context.replica_id_in_sync_group, 3), [3, 1])
        with np.errstate(invalid="ignore"):
            masked = mask * tf.cast(x, "float32")
        return tf.cast(tf.reshape(context.all_reduce("SUM", masked), [-1]), x.dtype)

    monkeypatch.setattr(tf.compat.v1.tpu, "cross_replica_concat", mask_and_sum)
    t = Trial(tf.distribute.TPUStrategy(["a", "b", "c"]), Eager(tf), "eager")
    cross_replica_concat(t, sample)
    assert [same(seen["got"], seen["expected"]) for seen in t.observations] == [passes]


def test_workers_that_disagree_are_named():
    cluster = Cluster(2)
    with ThreadPoolExecutor(2) as threads:
        meetings = [
            threads.submit(cluster.meet, i, at, None) for i, at in enumerate(["sum", "max"])
        ]
    for meeting in meetings:
        assert "worker 0 is at sum, worker 1 is at max" in str(meeting.exception())


@pytest.mark.parametrize("algorithm", collectives.ALGORITHMS)
def test_a_strategy_runs_the_algorithm_that_it_is_given(monkeypatch, algorithm):
    def step():
        context = tf.distribute.get_replica_context()
        mine = tf.reshape(context.replica_id_in_sync_group, [1])
        return context.all_reduce("SUM", context.all_gather(mine, 0))

    def spy(schedule, *arguments):
        ran.append(schedule)
        run_schedule(schedule, *arguments)

    ran = []
    monkeypatch.setattr(operations, "execute", spy)
    strategy = tf.distribute.MirroredStrategy(list("abcde"), algorithm=algorithm)
    with strategy.scope():
        tf.Variable(1.0)
    results = strategy.experimental_local_results(strategy.run(step))
    assert [x.numpy().tolist() for x in results] == [[0, 5, 10, 15, 20]] * 5
    used = ("broadcast", "all_gather", "all_reduce")
    assert ran == [collectives.schedule_for(algorithm, 5, name) for name in used]


@pytest.mark.parametrize("shape", [(0,), (0, 3), (4, 0)])
def test_a_variable_without_elements_is_not_sharded(shape):
    strategy = tf.distribute.ParameterServerStrategy(1, 2)
    strategy.extended.partitioner = tf.distribute.experimental.partitioners.MinSizePartitioner(8, 2)
    with strategy.scope():
        variable = tf.Variable(np.zeros(shape))
    assert (variable.numpy().shape, hasattr(variable, "variables")) == (shape, False)
