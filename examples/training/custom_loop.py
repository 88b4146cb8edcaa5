"""A custom loop with a fault that shows only on several replicas.

    distcheck equiv custom_loop.py:faulty   # Training differs
    distcheck equiv custom_loop.py:fixed    # Equivalent

Every replica adds the weight penalty to its loss, and the gradients are summed, so the penalty
counts once for each replica. The fix gives each replica its share.
"""

import numpy as np
import tensorflow as tf
from tensorflow import keras

GLOBAL_BATCH = 32


def program(share_of_penalty):
    points = np.random.uniform(-1, 1, size=(200, 2)).astype("float32")
    inside = (np.linalg.norm(points, axis=1) < 0.8).astype("int32")
    data = tf.data.Dataset.from_tensor_slices((points, inside)).shuffle(200).batch(GLOBAL_BATCH)

    hidden = keras.layers.Dense(16, "relu", kernel_regularizer="l2")
    model = keras.Sequential([keras.Input((2,)), hidden, keras.layers.Dense(2)])
    optimizer = keras.optimizers.Adam()

    def step(batch):
        points, labels = batch
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(points))
            loss = tf.nn.compute_average_loss(losses, global_batch_size=GLOBAL_BATCH)
            loss += share_of_penalty(tf.add_n(model.losses))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return loss

    return step, data


def faulty():
    return program(share_of_penalty=lambda penalty: penalty)


def fixed():
    return program(share_of_penalty=tf.nn.scale_regularization_loss)
