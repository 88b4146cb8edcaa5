"""Times a step of `fit` on two replicas with the Keras fixes and without them, side by side."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from distcheck.adapters import keras_fixes
from distcheck.adapters.tf.builders import logical_cpus

BATCH, ROUNDS, CLASSES, WORDS = 64, 150, 10, 1000
GENERATOR = np.random.default_rng(0)


def convolutional() -> tuple[Any, Any, Any]:
    model = keras.Sequential([keras.Input((32, 32, 3))])
    for filters in 16, 32, 64:
        for strides in 1, 2:
            model.add(layers.Conv2D(filters, 3, strides, "same", kernel_regularizer="l2"))
            model.add(layers.BatchNormalization())
            model.add(layers.ReLU())
    for layer in layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.Dense(CLASSES):
        model.add(layer)
    pictures = GENERATOR.random((BATCH, 32, 32, 3), "float32")
    return model, pictures, GENERATOR.integers(CLASSES, size=BATCH)


def transformer() -> tuple[Any, Any, Any]:
    words = keras.Input((32,), dtype="int32")
    x = layers.Embedding(WORDS, 64, mask_zero=True)(words)
    for _ in range(2):
        attended = layers.MultiHeadAttention(4, 16, dropout=0.1)(x, x)
        x = layers.LayerNormalization()(layers.add([x, layers.Dropout(0.1)(attended)]))
        widened = layers.Dense(64)(layers.Dense(256, "relu")(x))
        x = layers.LayerNormalization()(layers.add([x, widened]))
    text = GENERATOR.integers(1, WORDS, (BATCH, 32), "int32")
    text *= np.arange(32) < GENERATOR.integers(8, 33, (BATCH, 1))
    return keras.Model(words, layers.Dense(CLASSES)(x)), text, text % CLASSES


def segmenter() -> tuple[Any, Any, Any]:
    """Its loss is Dice, a scalar, for which each replica gets all rows."""
    model = keras.Sequential([keras.Input((64, 64, 3))])
    for _ in range(3):
        model.add(layers.Conv2D(16, 3, padding="same", activation="relu"))
    model.add(layers.Conv2D(CLASSES, 1, activation="softmax"))
    masks = np.eye(CLASSES, dtype="float32")[GENERATOR.integers(CLASSES, size=(BATCH, 64, 64))]
    return model, GENERATOR.random((BATCH, 64, 64, 3), "float32"), masks


def traced_step(strategy: Any, build: Callable[[], tuple[Any, Any, Any]]) -> Callable[[], float]:
    """Returns a function that takes a step as `fit` does, and says how long that took."""
    with strategy.scope():
        model, x, y = build()
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        loss = keras.losses.Dice() if build is segmenter else loss
        model.compile(keras.optimizers.Adam(global_clipnorm=1.0), loss, metrics=["accuracy"])
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH).repeat()
    model.fit(data, steps_per_epoch=5, verbose=0)
    step, batches = model.train_function, iter(strategy.experimental_distribute_dataset(data))

    def seconds() -> float:
        start = time.perf_counter()
        float(step(batches)["loss"])
        return time.perf_counter() - start

    return seconds


def peak_mebibytes(step: Callable[[], float]) -> float:
    """The most memory that TensorFlow's tensors have taken during a step."""
    tf.config.experimental.reset_memory_stats("CPU:0")
    step()
    return float(tf.config.experimental.get_memory_info("CPU:0")["peak"] / 2**20)


def main() -> None:
    strategy = tf.distribute.MirroredStrategy(logical_cpus(tf, 2))
    for build in convolutional, transformer, segmenter:
        plain = traced_step(strategy, build)
        with keras_fixes.apply():
            fixed = traced_step(strategy, build)
            rounds = [(plain(), fixed()) for _ in range(ROUNDS)]
        without, with_them = (1000 * statistics.median(side) for side in zip(*rounds, strict=True))
        ratio = statistics.median(second / first for first, second in rounds)
        memory = [statistics.median(map(peak_mebibytes, [step] * 9)) for step in (plain, fixed)]
        print(
            f"{build.__name__}: {without:.1f} ms without, {with_them:.1f} ms with, "
            f"{ratio - 1:+.1%}; {memory[0]:.0f} MiB without, {memory[1]:.0f} MiB with"
        )


if __name__ == "__main__":
    main()
