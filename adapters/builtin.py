"""The built-in subjects. Each builder takes TensorFlow or the reference as `tf`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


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
    return tf.distribute.MirroredStrategy(devices, tf.distribute.NcclAllReduce())


def central_storage(tf: Any, devices: list[str]) -> Any:
    return tf.distribute.experimental.CentralStorageStrategy(devices, "/cpu:0")


def logical_cpus(tf: Any, count: int) -> list[str]:
    """Splits the CPU into `count` devices. TensorFlow allows it only before its first op."""
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * count
    )
    return [f"/cpu:{i}" for i in range(count)]


def gpus(tf: Any, count: int) -> list[str]:
    found = tf.config.list_physical_devices("GPU")
    if len(found) < count:
        raise LookupError(f"--gpu needs {count} GPUs here, and TensorFlow sees {len(found)}")
    for gpu in found:  # Several workers share them.
        tf.config.experimental.set_memory_growth(gpu, True)
    return [f"/gpu:{i}" for i in range(count)]


@dataclass(frozen=True)
class Builtin:
    kind: str
    build: Callable[[Any, list[str]], Any]
    summary: str
    replicas: int | None = None
    """Its replica count, if the user cannot choose one."""
    gpu_only: bool = False


_REAL = {
    "default": Builtin("default", default, "The strategy in force outside every scope", 1),
    "one_device": Builtin("one_device", one_device, "OneDeviceStrategy", 1),
    "mirrored": Builtin("mirrored", mirrored, "MirroredStrategy"),
    "mirrored.reduction_to_one_device": Builtin(
        "mirrored", reduction_to_one_device, "MirroredStrategy with ReductionToOneDevice"
    ),
    "mirrored.hierarchical_copy": Builtin(
        "mirrored", hierarchical_copy, "MirroredStrategy with HierarchicalCopyAllReduce"
    ),
    "mirrored.nccl": Builtin(
        "mirrored", nccl, "MirroredStrategy with NcclAllReduce (needs --gpu)", gpu_only=True
    ),
    "central_storage": Builtin("central_storage", central_storage, "CentralStorageStrategy"),
}

BUILTINS = {f"tf.{name}": builtin for name, builtin in _REAL.items()} | {
    f"ref.{name}": Builtin(name, builtin.build, f"The twin of tf.{name}", builtin.replicas)
    for name, builtin in _REAL.items()
    if name == builtin.kind
}

MAIN_JOB = [
    f"{side}.{kind}"
    for kind in ("default", "one_device", "mirrored", "central_storage")
    for side in ("ref", "tf")
]
