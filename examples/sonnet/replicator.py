"""Sonnet's `Replicator`, on two logical CPUs."""

import sonnet as snt
import tensorflow as tf


def make() -> tf.distribute.Strategy:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return snt.distribute.Replicator(["/cpu:0", "/cpu:1"])
