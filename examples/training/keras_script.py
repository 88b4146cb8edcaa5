"""An ordinary Keras script with a fault that shows only on several replicas.

    distcheck equiv keras_script.py              # Training differs
    distcheck equiv keras_script.py -- --fixed   # Equivalent

The loss returns the mean over its rows. Keras 3 takes a scalar as it is, and the replicas'
gradients are summed, so the update grows with the replica count. Adam hides that from the loss
curve. The fix returns one value for each row, and leaves the averaging to Keras.
"""

import argparse

import numpy as np
import tensorflow as tf
from tensorflow import keras

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
fixed = parser.parse_args().fixed


def quantile_loss(target, prediction):
    error = target - prediction
    losses = tf.maximum(0.9 * error, -0.1 * error)
    return tf.reduce_mean(losses, axis=-1) if fixed else tf.reduce_mean(losses)


features = np.random.normal(size=(1024, 8)).astype("float32")
demand = np.exp(features[:, :3].sum(axis=1, keepdims=True) / 3)

strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    model = keras.Sequential(
        [keras.Input((8,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)]
    )
    model.compile("adam", quantile_loss)

model.fit(
    features,
    demand,
    batch_size=32 * strategy.num_replicas_in_sync,
    epochs=10,
    callbacks=[keras.callbacks.ModelCheckpoint("demand.keras")],
)
