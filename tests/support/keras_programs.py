"""Draws Keras programs, and holds each to the rule of the Keras fixes.

With the fixes, N replicas give what one replica gives without them. Where that cannot be had, the
result is the one without the fixes, and a warning says so.

keras_programs.py REPLICAS COUNT SEED   (TensorFlow allows one replica count in a process.)
"""

import collections
import contextlib
import faulthandler
import functools
import gc
import random
import sys
import traceback
import warnings
from dataclasses import dataclass

import hypothesis
import keras
import keras_parts as parts
import numpy as np
import tensorflow as tf
from hypothesis import strategies as st

from distcheck.adapters import keras_fixes
from distcheck.adapters.tf.builders import logical_cpus
from distcheck.adapters.tf.live import import_tf

FUNCTIONS = parts.WITH_ROWS | parts.SCALARS | parts.BY_FEATURE
HANG_SECONDS = 90


@dataclass(frozen=True)
class Program:
    replicas: int = 2
    batches: tuple = (4, 4)
    """The rows of each."""
    losses: tuple = (("by step", "sum_over_batch_size"),)
    """The function and the reduction of each output."""
    metric: str | None = None
    added: str | None = None
    layer: str | None = None
    masked: bool = False
    weighted: bool = False
    optimizer: str = "sgd"
    options: tuple = ()
    own_step: bool = False
    eager: bool = False


def one_of(names):
    return st.sampled_from(list(names))


@st.composite
def programs(draw, replicas):
    """Each is one that the fixes must mend wholly."""
    own_step = draw(one_of([False, False, False, True]))
    masked, weighted = draw(st.booleans()), draw(st.booleans())
    eager = draw(st.booleans())
    functions = set(parts.WITH_ROWS if own_step else FUNCTIONS)
    measures = set(parts.METRICS)
    if eager:  # Only a graph shows that a row's value depends on other rows.
        functions, measures = functions - parts.MIXING_ROWS, measures - parts.MIXING_ROWS
    if masked or weighted:  # A weight of a row cannot be applied to a value of a feature.
        functions -= parts.BY_FEATURE.keys()
    added = draw(st.none() | one_of(parts.ADDED))
    layer = draw(st.none() | one_of(parts.LAYERS))
    outputs = draw(one_of([1, 1, 2]))
    is_alone = outputs == 1 and not added and "penalt" not in (layer or "")
    reductions = parts.REDUCTIONS if is_alone else parts.REDUCTIONS[:-1]
    loss = st.tuples(one_of(sorted(functions)), one_of(reductions))
    rows = draw(st.integers(2, 9))
    last = draw(st.integers(1, 9)) if draw(one_of([False, False, True])) else rows
    return Program(
        replicas=replicas,
        batches=(rows, last),
        losses=tuple(draw(loss) for _ in range(outputs)),
        metric=None if masked else draw(st.none() | one_of(sorted(measures))),
        added=added,
        layer=layer,
        masked=masked,
        weighted=weighted,
        optimizer=draw(one_of(parts.OPTIMIZERS)),
        options=(*draw(one_of(parts.CLIPPING)).items(), *draw(one_of(parts.OPTIONS)).items()),
        own_step=own_step,
        eager=eager,
    )


def data(program):
    chance, rows = np.random.default_rng(0), sum(program.batches)
    x, y = chance.normal(size=(2, rows, 3, 2)).astype("float32")
    if program.masked:
        x[:, 1:] *= chance.random((rows, 2, 1)) < 0.5
    weights = [chance.random((rows, 3), "float32") + 0.5] if program.weighted else []
    whole = tf.data.Dataset.from_tensor_slices((x, (y,) * len(program.losses), *weights))
    if len(set(program.batches)) == 1:
        return whole.batch(program.batches[0], drop_remainder=True)
    first, second = program.batches
    return whole.take(first).batch(first).concatenate(whole.skip(first).batch(second))


def build(program):
    random.seed(0)  # Keras's initialisers draw their seeds from this.
    x = rows = keras.Input((3, 2))
    x = keras.layers.Masking()(x) if program.masked else x
    x = keras.layers.Dense(2, "tanh")(x)
    x = parts.LAYERS[program.layer]()(x) if program.layer else x
    x = parts.Adds(parts.ADDED[program.added])(x) if program.added else x
    outputs = tuple(
        keras.layers.Dense(2, "sigmoid", name=name)(x) for name in "ab"[: len(program.losses)]
    )
    model = (parts.OwnStep if program.own_step else keras.Model)(rows, outputs)
    model.compile(
        parts.OPTIMIZERS[program.optimizer](**dict(program.options)),
        tuple(parts.Loss(FUNCTIONS[name], reduction) for name, reduction in program.losses),
        metrics=[[parts.METRICS[program.metric]()] for _ in outputs] if program.metric else None,
        run_eagerly=program.eager,
        jit_compile=False,
    )
    model.optimizer.build(model.trainable_weights)  # Or else the step is traced twice.
    return model


@functools.cache
def strategy_of(replicas):
    if replicas == 1:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([f"/cpu:{i}" for i in range(replicas)])


def outcome(program, replicas, *, fixed, build=build):
    """Returns the logs and every copy of the weights, and the fixes' warnings."""
    with (
        keras_fixes.apply() if fixed else contextlib.nullcontext(),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        with strategy_of(replicas).scope():
            model = build(program)
        values = model.fit(data(program), verbose=0, shuffle=False).history
    for number, weight in enumerate(model.weights):
        copies = strategy_of(replicas).experimental_local_results(weight.value)
        values[f"weight {number}"] = np.array([copy.numpy() for copy in copies])
    return values, {str(each.message) for each in caught if "Keras fix" in str(each.message)}


def assert_alike(got, expected):
    assert got.keys() == expected.keys()
    for name, values in got.items():
        wanted = np.broadcast_to(expected[name], np.shape(values))
        np.testing.assert_allclose(values, wanted, rtol=2e-4, atol=2e-5, err_msg=name)


def assert_mended(program, build=build):
    expected = outcome(program, 1, fixed=False, build=build)[0]
    got, warned = outcome(program, program.replicas, fixed=True, build=build)
    assert not warned, warned
    assert all(np.isfinite(values).all() for values in expected.values()), expected
    assert_alike(got, expected)


def assert_left_alone(program, words, build=build):
    got, warned = outcome(program, program.replicas, fixed=True, build=build)
    assert any(words in message for message in warned), warned
    assert_alike(got, outcome(program, program.replicas, fixed=False, build=build)[0])


def main(replicas, count, seed):
    tally = collections.Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs(replicas))
    def hold(program):
        gc.freeze()  # Each `apply`, and each collection, searches all other objects.
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        print(program, file=sys.stderr)
        try:
            assert_mended(program)
            tally["held"] += 1
        except Exception as error:
            tally["broke the rule"] += 1
            traceback.print_exc()
            print(
                program,
                f"{type(error).__name__}: {' '.join(str(error).split())[-500:]}",
                flush=True,
            )

    hold()
    print(dict(tally))
    return int(tally["broke the rule"] > 0)


logical_cpus(import_tf(real=True), 4)  # That also keeps `strategy.run` from sleeping.
# This switches off tf.data's autotuning, whose thread can stall the freeing of an iterator.
tf.data.experimental.enable_debug_mode()
if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
