import time

import tensorflow as tf


class Mine(tf.distribute.MirroredStrategy):
    def reduce(self, reduce_op, value, axis):
        total = super().reduce(reduce_op, value, axis)
        return total + 1 if total.dtype == tf.int32 else total

    def gather(self, value, axis):
        raise NotImplementedError("no gather yet")

    def experimental_distribute_dataset(self, dataset, options=None):
        time.sleep(60)


def make():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return Mine(["/cpu:0", "/cpu:1"])
