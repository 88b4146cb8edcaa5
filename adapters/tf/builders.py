"""Builds the built-in strategies. Each builder takes TensorFlow or the reference as `tf`."""

from __future__ import annotations

from typing import Any

from distcheck.adapters.tf.tasks import connect, tf_config


def default(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.get_strategy()


def one_device(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.OneDeviceStrategy(devices[-1])


def mirrored(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.MirroredStrategy(devices)


def reduction_to_one_device(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def hierarchical_copy(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.MirroredStrategy(devices, tf.distribute.HierarchicalCopyAllReduce())


def nccl(tf: Any, devices: list[str]) -> Any:
    if len(tf.config.list_physical_devices("GPU")) < len(devices):
        raise LookupError(f"NCCL needs {len(devices)} whole GPUs, one for each replica")
    return tf.distribute.MirroredStrategy(devices, tf.distribute.NcclAllReduce())


def reference_ops(tf: Any, devices: list[str]) -> Any:
    from distcheck.adapters.cross_device_ops import ReferenceCrossDeviceOps  # Imports TensorFlow.

    return tf.distribute.MirroredStrategy(devices, ReferenceCrossDeviceOps())


def reversed_devices(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.MirroredStrategy(devices[::-1])


def central_storage(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.experimental.CentralStorageStrategy(devices, "/cpu:0")


def multi_worker(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.MultiWorkerMirroredStrategy()


def parameter_server(tf: Any, devices: list[str]) -> Any:
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    return tf.distribute.ParameterServerStrategy(resolver)


def v1_parameter_server(tf: Any, devices: list[str]) -> Any:
    class Strategy(tf.compat.v1.distribute.experimental.ParameterServerStrategy):  # type: ignore[misc]
        # The class's own `run` drops the result, which would leave nothing to check.
        run = tf.compat.v1.distribute.Strategy.run

    jobs = {job: tf_config()["cluster"][job] for job in ("ps", "worker")}
    return Strategy(
        tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(jobs), task_type="worker", task_id=0, num_accelerators={"GPU": 0}
        )
    )


def v1_central_storage(tf: Any, devices: list[str]) -> Any:
    return tf.compat.v1.distribute.experimental.CentralStorageStrategy(devices, "/cpu:0")


def remote_mirrored(tf: Any, devices: list[str]) -> Any:
    return reduction_to_one_device(tf, connect(tf, "worker"))


def remote_one_device(tf: Any, devices: list[str]) -> Any:
    return one_device(tf, connect(tf, "worker"))


def reference_parameter_server(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.ParameterServerStrategy(workers=2, servers=len(devices))


def reference_tpu(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.TPUStrategy(devices)


def logical_cpus(tf: Any, count: int) -> list[str]:
    """Splits the CPU into `count` devices. TensorFlow allows it only before its first op."""
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * count
    )
    return [f"/cpu:{i}" for i in range(count)]
