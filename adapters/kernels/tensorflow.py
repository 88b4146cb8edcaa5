"""TensorFlow's collective ops, on one CPU of each worker of the cluster in TF_CONFIG."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

Array = NDArray[Any]
OPS = {"sum": "Add", "mean": "Add", "prod": "Mul", "min": "Min", "max": "Max"}
_strategy: Any = None
_instances = itertools.count(1 << 20)  # Far from the keys that the strategy takes for itself.


def start() -> tuple[str, str]:
    """The strategy is there only to start this worker's server."""
    global _strategy
    tf.config.set_visible_devices([], "GPU")
    _strategy = tf.distribute.MultiWorkerMirroredStrategy()
    return "TensorFlow", tf.__version__


def _run(op: Any, **arguments: Any) -> Array:
    group = {"group_size": _strategy.num_replicas_in_sync, "group_key": 1 << 20}
    with tf.device(_strategy.extended.worker_devices[0]):
        return np.array(op(**group, instance_key=next(_instances), **arguments))


def all_reduce(value: Array, op: str) -> Array:
    ops = {"merge_op": OPS[op], "final_op": "Div" if op == "mean" else "Id"}
    return _run(tf.raw_ops.CollectiveReduceV2, input=value.copy(), ordering_token=[], **ops)


def broadcast(value: Array, root: int) -> Array:
    if _strategy.cluster_resolver.task_id == root:
        return _run(tf.raw_ops.CollectiveBcastSendV2, input=value.copy())
    shape = np.array(value.shape, "int32")
    return _run(tf.raw_ops.CollectiveBcastRecvV2, shape=shape, T=value.dtype)


def all_gather(value: Array) -> Array:
    return _run(tf.raw_ops.CollectiveGatherV2, input=value.copy(), ordering_token=[])


def all_to_all(value: Array) -> Array:
    """The op wants an axis of its own for the parts."""
    parts = np.stack(np.split(value, _strategy.num_replicas_in_sync))
    return _run(tf.raw_ops.CollectiveAllToAllV2, input=parts, ordering_token=[]).reshape(
        value.shape
    )
