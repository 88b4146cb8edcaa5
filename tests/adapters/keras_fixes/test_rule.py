"""With the fixes, N replicas give what one gives. Or else they change nothing, and warn."""

import os
import sys
import textwrap

import pytest
from helpers import SUPPORT

pytestmark = pytest.mark.tensorflow
thorough = pytest.mark.thorough


@pytest.mark.parametrize(
    ("replicas", "count"),
    [(3, 8), *(pytest.param(replicas, 50, marks=thorough) for replicas in (2, 3, 4))],
)
def test_generated_programs(execute, replicas, count):
    done = execute(sys.executable, SUPPORT / "keras_programs.py", replicas, count, 0, timeout=1800)
    assert (done.code, done.out) == (0, f"{{'held': {count}}}\n"), done.err[-3000:]


@pytest.fixture
def run(execute):
    def call(code):
        start = "from keras_programs import *\nimport pytest\n"
        environment = os.environ | {"PYTHONPATH": str(SUPPORT)}
        done = execute(sys.executable, "-c", start + textwrap.dedent(code), env=environment)
        assert done.code == 0, done.err[-3000:]

    return call


@pytest.mark.thorough
def test_what_cannot_be_mended_is_left_as_it_is_with_a_warning(run):
    run("""
        def by(function, **more):
            FUNCTIONS["own"] = function
            return Program(losses=(("own", "mean"),), **more)

        def for_a_growing_batch(y, out):
            return tf.reduce_sum(parts.by_row(y, out)) / (2 * parts.replicas())

        def with_a_fixed_shape(y, out):
            return tf.reduce_mean(tf.reshape(parts.by_row(y, out), [2]))

        assert_left_alone(by(for_a_growing_batch), "may be right as it is")
        assert_left_alone(by(for_a_growing_batch, weighted=True), "may be right as it is")
        assert_left_alone(by(with_a_fixed_shape), "it raises ValueError")
        assert_left_alone(by(parts.SCALARS["mean"], own_step=True), "your own code calls it")
        parts.Loss.__call__ = lambda self, y, out, weights: parts.SCALARS["root"](y, out)
        assert_left_alone(Program(), "overrides __call__")
    """)


@thorough
@pytest.mark.parametrize("eager", [False, True])
def test_a_loss_with_state_or_with_a_stored_tensor_is_left_as_it_is(run, eager):
    run(f"""
        class Stores(keras.layers.Layer):
            def build(self, shape):
                self.steps = self.add_weight((), "ones", trainable=False, aggregation="none")

            def call(self, rows):
                if self.stores:
                    self.last = rows
                return rows

        def layer(stores):
            made.append(Stores())
            made[-1].stores = stores
            return made[-1]

        def stored(y, out):
            return tf.reduce_sum(parts.by_row(y, out)) / 4 + tf.reduce_sum(made[-1].last) / 4

        def counting(y, out):
            made[-1].steps.assign_add(1.0)
            return tf.reduce_sum(parts.by_row(y, out)) / made[-1].steps

        made = []
        for function, words in (stored, "tensor"), (counting, "assigns to the variable"):
            parts.LAYERS["own"] = lambda: layer(function is stored)
            FUNCTIONS["own"] = function
            assert_left_alone(Program(losses=(("own", "mean"),), layer="own", eager={eager}), words)
    """)


@thorough
def test_a_loop_that_adds_up_the_layers_losses_itself_is_not_disturbed(run):
    run("""
        def penalty():
            with strategy_of(2).scope():
                model = build(Program(added="sum", layer="penalties"))

            def step():
                model(tf.ones((2, 3, 2)))
                return tf.add_n(model.losses)

            return float(strategy_of(2).reduce("SUM", strategy_of(2).run(step), None))

        without = penalty()
        with keras_fixes.apply():
            assert penalty() == without
    """)


@thorough
def test_noise_in_an_update_leaves_the_copies_equal(run):
    run("""
        def shaken(kernel):
            return kernel + keras.random.normal(kernel.shape, seed=generators[-1])

        def layer():
            generators.append(keras.random.SeedGenerator(1))
            return keras.layers.Dense(2, kernel_constraint=shaken)

        generators, parts.LAYERS["own"] = [], layer
        assert_mended(Program(layer="own"))
    """)


@thorough
@pytest.mark.parametrize("batches", [(4, 4), (4, 5)])
def test_only_what_is_gathered_has_a_limit(run, batches):
    run(f"""
        from distcheck.adapters.keras_fixes.support import gathering
        gathering.MOST_BYTES = 4 * 3 * 2 * 4 - (min({batches}) == max({batches}))
        assert_mended(Program(batches={batches}, metric="loss object", layer="penalties"))
        with pytest.raises(Exception, match="Make it return one value for each row"):
            outcome(Program(batches={batches}, losses=(("dice", "mean"),)), 2, fixed=True)
    """)


@thorough
def test_no_step_computes_in_float64(run):
    run("""
        keras_fixes.apply()
        with strategy_of(2).scope():
            model = build(Program(losses=(("dice", "mean"), ("huber", "mean")), layer="batch norm"))
        step = tf.function(lambda batch: strategy_of(2).run(model.train_step, (batch,)))
        batch = next(iter(data(Program(losses=(0, 0), weighted=True))))
        operations = step.get_concrete_function(batch).graph.get_operations()
        dtypes = {tensor.dtype for operation in operations for tensor in operation.outputs}
        assert tf.float32 in dtypes and tf.float64 not in dtypes
    """)
