"""Builds, drives and reads the small models of the Keras checks, in Keras 2 and Keras 3 alike."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from distcheck.adapters.subjects.capabilities import EAGER, KERAS_FIT, TENSORFLOW
from distcheck.conformance.checks.support.keras_line import RATE, START, Values, pieces
from distcheck.conformance.checks.support.samples import Array
from distcheck.conformance.suite.cases import TRACED, Decorator, requiring
from distcheck.conformance.suite.encoding import Replicas
from distcheck.conformance.suite.sources import Source
from distcheck.conformance.suite.trial import Trial, Value

GUIDE = "the guide to distributed training with Keras"
CALLS = ("fit", "evaluate", "predict")


def check(clause: str, source: Source, *, fits: bool = True, **options: Any) -> Decorator:
    """Declares a Keras clause: one on `fit` and its kin, or else one on a custom loop."""
    defaults = {"after": ["keras.fit" if fits else "keras.loop"], "modes": TRACED}
    needs = (TENSORFLOW, KERAS_FIT) if fits else (TENSORFLOW,)
    return requiring(*needs)(clause, source, **defaults | options)


def constant(t: Trial, values: Any) -> Callable[..., Value]:
    """An initialiser."""
    return lambda shape, dtype=None: t.tf.constant(np.reshape(values, shape), dtype)


def dense(t: Trial, **options: Any) -> Value:
    """The layer that computes `line.predictions`."""
    kernel, bias = constant(t, START[:2]), constant(t, START[2])
    return t.keras.layers.Dense(1, kernel_initializer=kernel, bias_initializer=bias, **options)


def compiled(
    t: Trial, model: Value, optimizer: Value = None, loss: Any = "mse", **options: Any
) -> Value:
    optimizer = optimizer or t.keras.optimizers.SGD(RATE)
    # Left to itself, Keras turns XLA on wherever there is a GPU, even a hidden one.
    model.compile(optimizer, loss, run_eagerly=t.mode == EAGER, jit_compile=False, **options)
    return model


def stack(t: Trial, *layers: Value, shape: tuple[int, ...] = (2,), **options: Any) -> Value:
    """A compiled model of these layers, or else the line. Call it in the scope."""
    model = t.keras.Sequential([t.keras.Input(shape), *(layers or [dense(t)])])
    return compiled(t, model, **options)


def line(t: Trial, **options: Any) -> Value:
    """The line, built and compiled in the scope."""
    with t.strategy.scope():
        return stack(t, **options)


def unwrapped(t: Trial, variable: Value) -> Value:
    """The TensorFlow variable, which Keras 3 keeps inside one of its own."""
    return variable if isinstance(variable, t.tf.Variable) else variable.value


def held(t: Trial, variables: Iterable[Value]) -> Replicas:
    """What each replica's copies of these variables hold, as one flat array."""
    copies = [t.copies(unwrapped(t, variable)) for variable in variables]
    return Replicas(np.concatenate(own, axis=None) for own in zip(*copies, strict=True))


def state(t: Trial, model: Value) -> Values:
    """All that the next step depends on."""
    slots = {
        f"optimizer variable {i}": held(t, [v]) for i, v in enumerate(model.optimizer.variables)
    }
    return {"weights": held(t, model.trainable_weights), **slots}


def dataset(t: Trial, *columns: Any, size: int = 0) -> Value:
    """Batches of `size` rows, or one of all. Keras starts on these twice as fast as on arrays."""
    rows = t.tf.data.Dataset.from_tensor_slices(columns if len(columns) > 1 else columns[0])
    return rows.batch(size or len(rows))


def first_workers(t: Trial, path: str) -> str:
    """The `path` that the first worker passes, so that all of them can name one file."""
    return os.fsdecode(bytes(t.run(lambda: t.tf.constant([*os.fsencode(path)]))[0].tolist()))


def fit(t: Trial, model: Value, *data: Any, **options: Any) -> Values:
    """The weights after `fit`, and the logs of its last epoch."""
    history = model.fit(*data, **{"shuffle": False, "verbose": 0} | options).history
    logs = {name: float(values[-1]) for name, values in history.items()}
    return {"weights": held(t, model.trainable_weights), **logs}


def fit_in_turn(t: Trial, model: Value, x: Array, y: Array, size: int) -> Values:
    """Fits each batch as an epoch of its own, so that the logs are those of the last batch."""
    batches = dataset(t, x, y, size=size)
    return fit(t, model, batches, epochs=len(batches), steps_per_epoch=1)


def perform(t: Trial, call: str, model: Value, *data: Any, **options: Any) -> Values:
    """Calls one of `CALLS`. Given arrays, `predict` takes only the first."""
    if call == "fit":
        return fit(t, model, *data, **options)
    if call == "evaluate":
        logs = model.evaluate(*data, verbose=0, return_dict=True, **options)
        return {name: float(value) for name, value in logs.items()}
    return {"predictions": model.predict(data[0], verbose=0, **options)}


def loop(t: Trial, model: Value, x: Array, y: Array, steps: int = 1) -> None:
    """Trains on one global batch, with the custom loop of TensorFlow's guide."""
    tf, optimizer, weights = t.tf, model.optimizer, model.trainable_weights

    def step() -> None:
        own_x, own_y = (t.mine(pieces(rows, t.replicas)) for rows in (x, y))
        with tf.GradientTape() as tape:
            errors = tf.square(model(own_x, training=True) - own_y)
            loss = tf.nn.compute_average_loss(errors, global_batch_size=len(x))
            if hasattr(optimizer, "scale_loss"):
                loss = optimizer.scale_loss(loss)
        if hasattr(optimizer, "minimize"):  # Keras 2, which scales the loss in there.
            optimizer.minimize(loss, weights, tape=tape)
        else:
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    with t.strategy.scope():
        if not getattr(optimizer, "built", True):
            optimizer.build(weights)
    run = t.step(step)
    for _ in range(steps):
        run()
