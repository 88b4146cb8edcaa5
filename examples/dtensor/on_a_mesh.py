"""TensorFlow's DTensor-based mirrored strategy, on a mesh of two logical CPUs."""

import tensorflow as tf

# The class is not exported, so it can only be had from TensorFlow's private modules.
from tensorflow.python.distribute.experimental.mirrored_strategy import MirroredStrategy


def make() -> tf.distribute.Strategy:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return MirroredStrategy(["CPU:0", "CPU:1"])
