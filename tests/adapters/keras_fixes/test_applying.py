"""`apply` is safe in a real job. It changes Keras, so each test has a process of its own."""

import sys
import textwrap

import pytest
from helpers import ROOT

pytestmark = pytest.mark.tensorflow

START = """
import keras, numpy as np, pytest, tensorflow as tf
from distcheck.adapters import keras_fixes
from distcheck.adapters.keras_fixes.support import applying, names

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
x = np.linspace(0, 1, 22, dtype="float32").reshape(11, 2)
"""


@pytest.fixture
def run(execute):
    def in_a_process(code, start=START):
        done = execute(sys.executable, "-c", start + textwrap.dedent(code))
        assert done.code == 0, done.err

    return in_a_process


@pytest.mark.thorough
def test_importing_loads_nothing_else(run):
    code = """
        import sys
        def packages():
            return {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names

        before = packages() | {"distcheck"}
        from distcheck.adapters import keras_fixes
        assert packages() == before
        import keras
        before = packages()
        keras_fixes.apply()
        assert packages() == before
    """
    run(code, start="")


@pytest.mark.thorough
def test_with_no_strategy_every_bit_is_the_same(run):
    run("""
        def train():
            keras.utils.set_random_seed(1)
            layers = keras.layers
            model = keras.Sequential([
                layers.Masking(), layers.Dense(3, activity_regularizer="l2"), layers.Dropout(0.3),
                layers.BatchNormalization(), layers.BatchNormalization(synchronized=True),
                layers.Dense(1),
            ])
            adam = keras.optimizers.Adam(
                clipnorm=0.1, gradient_accumulation_steps=2, use_ema=True, ema_overwrite_frequency=2
            )
            optimizer = keras.optimizers.LossScaleOptimizer(adam)
            model.compile(optimizer, "mse", metrics=["mae"], steps_per_execution=2)
            steps, y = np.stack([x, x * (x[:, :1] > 0.5)], 1), np.ones((11, 2, 1))
            history = model.fit(steps, y, 4, epochs=2, validation_split=0.2, verbose=0).history
            model.save("model.keras")
            results = [*history.values(), model.train_on_batch(steps, y), model.predict(steps)]
            values = [*results, *model.weights, *optimizer.variables]
            return [np.asarray(value).tobytes() for value in values]

        without = train()
        keras_fixes.apply()
        assert train() == without
    """)


@pytest.mark.thorough
def test_they_hold_once_from_the_call_to_the_end_of_its_block(run):
    run("""
        patches = [patch for name in names.NAMES for patch in applying.load(name).patches]
        symbols = lambda: [vars(patch.owner).get(patch.name) for patch in patches]
        before = symbols()
        with strategy.scope():
            model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
            model.compile(loss=lambda y, out: keras.ops.mean(y + 0 * out))
        loss = lambda: model.evaluate(x[:4], np.ones(4), verbose=0)
        assert loss() == 2  # It has been compiled, and traced.
        with keras_fixes.apply("Losses"):
            assert (loss(), applying.in_force()) == (1, ["losses", "layer-state"])
            with pytest.raises(KeyError), keras_fixes.apply():
                assert loss() == 1
                raise KeyError
            assert (loss(), applying.in_force()) == (1, ["losses", "layer-state"])
        assert (loss(), symbols()) == (2, before)
        keras_fixes.apply()
        with keras_fixes.apply():
            assert loss() == 1
        assert loss() == 1
    """)


@pytest.mark.thorough
def test_any_later_version_is_taken_and_no_op_is_run(run):
    code = """
        import contextlib, io, keras, pytest
        from tensorflow.python.eager import context
        from distcheck.adapters import keras_fixes
        from distcheck.adapters.keras_fixes.support.names import NAMES

        with pytest.raises(ValueError, match="no Keras fix 'cliping'. Did you mean clipping?"):
            keras_fixes.apply("cliping")
        keras.__version__ = "3.7.0"
        with pytest.raises(RuntimeError, match="this is 3.7.0. Upgrade Keras"):
            keras_fixes.apply()
        assert keras_fixes.in_force() == []
        for keras.__version__ in "3.16.1", "3.17.0.dev2027010100", "4.0.0":
            with contextlib.redirect_stderr(io.StringIO()) as said, keras_fixes.apply(verbose=True):
                assert keras_fixes.in_force() == list(NAMES)
            assert f"to Keras {keras.__version__}: multi-worker, saving" in said.getvalue()
        assert not context.context()._initialized
    """
    run(code, start="")


@pytest.mark.thorough
def test_a_needed_fix_that_does_not_fit_is_refused_and_keras_is_left_alone(run):
    run("""
        applying.necessity.why_needed = lambda fix: "its fault still shows"
        changes = [
            ("delattr", "keras.src.losses.loss.apply_mask", "losses", "apply_mask"),
            ("delattr", "keras.layers.BatchNormalization._moments", "empty-batch-norm", "no Batch"),
            ("delattr", "keras.layers.Layer._flatten_layers", "building", "no Model._flatten"),
            ("setattr", "keras.random.SeedGenerator.next", "dropout", "other parameters"),
        ]
        for change, symbol, fix, words in changes:
            with pytest.MonkeyPatch.context() as patch:
                getattr(patch, change)(symbol, *[lambda self, count: 0] * (change == "setattr"))
                with pytest.raises(RuntimeError, match=f"fix {fix} does not fit Keras .*{words}"):
                    keras_fixes.apply()
                assert applying.in_force() == []
    """)


@pytest.mark.thorough
def test_what_they_save_loads_without_them(run):
    run("""
        keras_fixes.apply()
        with strategy.scope():
            layers = keras.layers
            model = keras.Sequential([layers.BatchNormalization(), layers.Dropout(0.5)])
            model.compile(keras.optimizers.Adam(gradient_accumulation_steps=2), "mse")
        model.fit(x, x, batch_size=4, verbose=0)
        model.save("model.keras")
        tf.train.Checkpoint(model=model).write("checkpoint")
        np.savez("values.npz", *model.weights, *model.optimizer.variables)
    """)
    code = """
        import sys
        sys.modules["distcheck"] = None
        import keras, numpy as np, tensorflow as tf
        model, saved = keras.models.load_model("model.keras"), list(np.load("values.npz").values())
        variables = [*model.weights, *model.optimizer.variables]
        np.testing.assert_equal([variable.numpy() for variable in variables], saved)
        for variable in variables:
            variable.assign(variable + 1)
        tf.train.Checkpoint(model=model).read("checkpoint").expect_partial()
        np.testing.assert_equal([variable.numpy() for variable in variables], saved)
    """
    run(code, start="")


def test_each_fix_agrees_with_the_deviations_and_the_manual(run):
    run(f"""
        import pathlib, re
        from distcheck.conformance.config.deviations import shipped
        from distcheck.conformance.suite.catalogue import built_in

        page = pathlib.Path({str(ROOT / "docs" / "keras-fixes.md")!r}).read_text()
        listed = dict(row[::-1] for row in re.findall(r"\\| ([^|]*) \\| `([a-z-]+)` \\|\\n", page))
        files = pathlib.Path(keras_fixes.__file__).parent.glob("[a-z]*.py")
        assert {{file.stem.replace("_", "-") for file in files}} == set(names.NAMES) == set(listed)
        assert {{entry.fix for entry in shipped()}} == {{*names.NAMES, ""}} - {{"saving"}}
        for name in names.NAMES:
            fix = applying.load(name)
            assert fix.name == name and set(fix.clauses) <= set(built_in().checks)
            mended = [case for entry in shipped() if entry.fix == name for case in entry.cases]
            assert name == "saving" or set(fix.clauses) <= {{c.partition("[")[0] for c in mended}}
    """)
