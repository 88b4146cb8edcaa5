"""Models that meet several of Keras's faults at once. With the fixes, each trains as if alone."""

import functools
import os
import tempfile
import warnings

import numpy as np

from distcheck.conformance import check
from distcheck.conformance.checks.support.keras_claims import expect_as_alone
from distcheck.conformance.checks.support.keras_line import RATE, table
from distcheck.conformance.checks.support.keras_models import (
    compiled,
    constant,
    dataset,
    dense,
    first_workers,
    fit,
    held,
    loop,
    stack,
    state,
)

SIZE = 6
X, Y = table(2 * SIZE + 1)
"""On two or three replicas, the last batch leaves some without rows."""


def as_alone(steps):
    def declare(program):
        @functools.wraps(program)
        def compare(t):
            expect_as_alone(t, program, steps)

        return check(f"fixed.{program.__name__}", "Keras", modes=("eager", "function"))(compare)

    return declare


def batches(t, *more):
    """Of 6, 5 and 1 rows."""
    rows = dataset(t, X, Y, *more).unbatch()
    parts = [rows.take(6), rows.skip(6).take(5), rows.skip(12)]
    joined = functools.reduce(t.tf.data.Dataset.concatenate, [part.batch(SIZE) for part in parts])
    return joined.apply(t.tf.data.experimental.assert_cardinality(3))


def fit_and_listen(t, model, *data, **options):
    """The result of `fit`, and the logs of every batch."""
    heard = {}

    def listen(batch, logs):
        heard.update({f"{name} after batch {batch}": float(logs[name]) for name in logs})

    listener = t.keras.callbacks.LambdaCallback(on_train_batch_end=listen)
    return fit(t, model, *data, callbacks=[listener], **options) | heard


@as_alone(3)
def loss_of_losses(t):
    """A loss may call losses of Keras's, and do what it likes with their results."""
    squared, absolute = t.keras.losses.MeanSquaredError(), t.keras.losses.MeanAbsoluteError("sum")

    def loss(wanted, got):
        return t.tf.sqrt(squared(wanted, got)) + absolute(wanted, got) / 8 + t.tf.reduce_mean(got)

    with t.strategy.scope():
        model = stack(t, loss=loss, metrics=[t.keras.losses.Huber(), "mae"])
    return fit_and_listen(t, model, batches(t))


@as_alone(3)
def weighted_scalar_loss(t):
    """Weights of rows scale a loss that is already a mean."""
    with t.strategy.scope():
        model = stack(t, loss=lambda wanted, got: t.tf.reduce_mean(t.tf.square(got - wanted)))
    return fit_and_listen(t, model, batches(t, np.arange(len(X), dtype="float32") % 3))


@as_alone(3)
def summed_loss_and_penalties(t):
    """A summed loss is reported whole, beside penalties on weights and on activity."""
    l2 = t.keras.regularizers.L2(0.1)
    with t.strategy.scope():
        layer = dense(t, kernel_regularizer=l2, activity_regularizer=l2)
        optimizer = t.keras.optimizers.SGD(RATE / SIZE)
        model = stack(t, layer, optimizer=optimizer, loss=t.keras.losses.MeanSquaredError("sum"))
    return fit_and_listen(t, model, batches(t))


@as_alone(2)
def tensor_kept_on_a_layer(t):
    """What `call` stores is still the replica's own after the loss has been computed."""

    class Keeping(t.keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = dense(t)

        def call(self, rows):
            self.last = self.inner(rows)
            return self.last

        def compute_loss(self, *args, **kwargs):
            return super().compute_loss(*args, **kwargs) + t.tf.nn.compute_average_loss(self.last)

    with t.strategy.scope():
        model = compiled(t, Keeping())
    return fit(t, model, dataset(t, X[:12], Y[:12], size=SIZE))


@as_alone(6)
def two_networks(t):
    """A model with no `call` has two optimizers, and logs a metric under another name."""
    keras, tf = t.keras, t.tf

    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.nets = [dense(t), dense(t)]
            self.descents = [keras.optimizers.Adam(RATE), keras.optimizers.SGD(RATE, clipnorm=1.0)]
            self.seen, self.error = keras.metrics.Sum(), keras.losses.MeanSquaredError()

        def train_step(self, data):
            for net, optimizer in zip(self.nets, self.descents, strict=True):
                with tf.GradientTape() as tape:
                    loss = self.error(data[1], net(data[0]))
                optimizer.apply(tape.gradient(loss, net.weights), net.weights)
            self.seen.update_state(tf.ones_like(data[1]))
            return {"rows": self.seen.result(), "step": self.descents[0].iterations + 0}

    with t.strategy.scope():
        model = compiled(t, Pair(), loss=None)
    return fit_and_listen(t, model, batches(t))


@as_alone(6)
def every_option_of_an_optimizer(t):
    """Clipping, accumulation, a schedule, a moving average and a loss scale work together."""
    optimizers = t.keras.optimizers
    rate = optimizers.schedules.CosineDecay(RATE / 2, 8, warmup_target=RATE, warmup_steps=2)
    options = {"global_clipnorm": 2.0, "gradient_accumulation_steps": 2, "weight_decay": 0.5}
    average = {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2}
    with t.strategy.scope():
        inner = optimizers.SGD(rate, momentum=0.5, **options, **average)
        model = stack(t, optimizer=optimizers.LossScaleOptimizer(inner, 8.0))
    fit(t, model, batches(t).repeat().take(5))  # It ends between two updates.
    return state(t, model)


@as_alone(2)
def clipped_embedding(t):
    """The rows of a sparse gradient are joined before they are clipped."""
    with t.strategy.scope():
        lookup = t.keras.layers.Embedding(4, 2, constant(t, table(4)[0]))
        layers = lookup, t.keras.layers.Flatten(), dense(t)
        model = stack(t, *layers, shape=(1,), optimizer=t.keras.optimizers.SGD(RATE, clipnorm=1.0))
    loop(t, model, np.arange(5)[:, None] % 3, Y[:5], steps=2)
    return state(t, model)


@as_alone(3)
def on_batch(t):
    """The `*_on_batch` methods take named features, and any number of rows."""
    with t.strategy.scope():
        rows = t.keras.Input((2,), name="rows")
        model = t.keras.Model({"rows": rows}, dense(t)(rows))
        compiled(t, model, metrics=["mae"])
    logs = [model.train_on_batch({"rows": X[:n]}, Y[:n], 1 + X[:n, 0]) for n in (6, 5, 1)]
    logs.append(model.test_on_batch({"rows": X}, Y))
    return state(t, model) | {"logs": np.array(logs), "rows": model.predict_on_batch({"rows": X})}


@as_alone(3)
def moving_variance(t):
    """Both moving statistics are those of the global batch, however that is split."""
    with t.strategy.scope():
        norm = t.keras.layers.BatchNormalization(momentum=0.5)
        model = stack(t, norm, dense(t))
    fit(t, model, batches(t))
    return {"statistics": held(t, [norm.moving_mean, norm.moving_variance])}


@as_alone(3)
def sequences_from_a_generator(t):
    """A model that is built on its first batch loses none, whatever their lengths."""

    class Pooling(t.keras.Model):
        def build(self, shape):
            self.inner = dense(t)

        def call(self, steps):
            return self.inner(t.tf.reduce_mean(steps, 1))

    with t.strategy.scope():
        model = compiled(t, Pooling(), steps_per_execution=2)
    return fit(t, model, ((np.stack([X[:n]] * n, 1), Y[:n]) for n in (6, 5, 4)))


@check("fixed.shuffled_py_dataset", "Keras", modes=("function",))
def shuffled_py_dataset(t):
    """Each epoch has each row once, although the dataset shuffles its rows with no seed."""

    class Rows(t.keras.utils.PyDataset):
        order = np.arange(12)

        def __len__(self):
            return 2

        def __getitem__(self, index):
            rows = self.order[index * SIZE : (index + 1) * SIZE]
            return X[rows], 2.0 ** rows[:, None]

        def on_epoch_end(self):
            self.order = np.random.permutation(12)

    np.random.seed()
    with t.strategy.scope():
        model = stack(t, optimizer=t.keras.optimizers.SGD(0.0), loss=lambda y, out: y + 0 * out)
    losses = model.fit(Rows(), epochs=4, shuffle=True, verbose=0).history["loss"]
    t.expect(np.round(np.multiply(losses, 12)).tolist(), [2.0**12 - 1] * 4)


@as_alone(3)
def traced_step(t):
    """A model's step may be a `tf.function`, and may rely on AutoGraph."""

    class Traced(t.keras.Sequential):
        @t.tf.function
        def train_step(self, data):
            x, y = data
            if t.tf.reduce_all(y < 0):
                y = 2 * y
            return t.keras.Sequential.train_step(self, (x, y))

    with t.strategy.scope():
        model = compiled(t, Traced([t.keras.Input((2,)), dense(t)]), metrics=["mae"])
    return fit_and_listen(t, model, batches(t))


@check("fixed.traced_loss", "Keras", modes=("function",))
def traced_loss(t):
    """Where the replicas cannot meet, a loss is Keras's own, and a warning says so."""

    def program(t):
        with t.strategy.scope():
            model = stack(t)
        model.compute_loss = t.tf.function(model.compute_loss)
        return fit(t, model, dataset(t, X[:SIZE], Y[:SIZE]))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expect_as_alone(t, program)
    t.expect(any("fix losses has no effect" in str(each.message) for each in caught), True)


@as_alone(12)
def whole_job(t):
    """A job with shuffling, validation, callbacks and checkpoints ends as it does alone."""
    callbacks = t.keras.callbacks
    with t.strategy.scope():
        model = t.keras.Sequential(
            [t.keras.Input((2,)), t.keras.layers.Dense(1, kernel_initializer="ones")]
        )
        compiled(t, model, t.keras.optimizers.Adam(RATE, clipnorm=1.0), metrics=["mae"])
    with tempfile.TemporaryDirectory() as own:
        folder = first_workers(t, own)
        taking_part = [
            callbacks.BackupAndRestore(f"{folder}/backup"),
            callbacks.ModelCheckpoint(f"{folder}/best.keras", save_best_only=True),
            callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=1e3),
            callbacks.EarlyStopping(patience=3, min_delta=1e3),
        ]
        shuffled = dataset(t, X, Y).unbatch().shuffle(len(X), seed=1).batch(SIZE)
        options = {"epochs": 9, "validation_data": (X[:7], Y[:7]), "callbacks": taking_part}
        got = fit(t, model, shuffled, validation_batch_size=SIZE, **options)
        t.run(lambda: 0)
        saved = t.keras.models.load_model(f"{folder}/best.keras")
        got["saved"] = np.concatenate(saved.get_weights(), axis=None)
        got["files"], got["epochs"] = len(os.listdir(folder)), len(model.history.epoch)
        t.run(lambda: 0)
    return got | {"predictions": model.predict(X, batch_size=SIZE, verbose=0)}
