"""The factory that distcheck calls."""

import tensorflow as tf

from wide_strategy import WideStrategy


def make() -> WideStrategy:
    """Three replicas, since a sum of two terms rounds once however it is taken."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    return WideStrategy(["/cpu:0", "/cpu:1", "/cpu:2"])
