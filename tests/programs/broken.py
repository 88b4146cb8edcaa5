"""Programs that cannot be checked. The line that a message must name ends in `# here`."""

import threading

import tensorflow as tf
from parts import batches, compiled, network, pairs, replicas, step


def raises():
    return {}["missing"]  # here


def raises_in_the_step():
    def take(batch):
        return tf.matmul(batch[0], batch[0])  # here

    return take, batches()


def returns_nothing():  # here
    pass


def returns_text():  # here
    return "model", pairs()


def has_no_data():  # here
    return step(), batches().take(0)


def has_no_batches():  # here
    return compiled(), pairs().unbatch()


def is_not_compiled():  # here
    return network(), pairs()


def hangs_on_replicas():
    if replicas() > 1:
        threading.Event().wait()  # here
    return step(), batches()
