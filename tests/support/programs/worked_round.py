"""A script that divides its scalar loss by the replica count, since Keras does not.

With `asked` it asks for the count in the loss. With `stored` it has asked before, and applies the
Keras fixes itself.
"""

import sys

import tensorflow as tf
from parts import compiled, pairs

from distcheck.adapters import keras_fixes

strategy = tf.distribute.MirroredStrategy()
REPLICAS = strategy.num_replicas_in_sync
if sys.argv[1] == "stored":
    keras_fixes.apply()


def loss(wanted, got):
    count = REPLICAS if sys.argv[1] == "stored" else strategy.num_replicas_in_sync
    return tf.reduce_mean(tf.square(got - wanted)) / count


with strategy.scope():
    model = compiled(loss=loss)
model.fit(pairs())
