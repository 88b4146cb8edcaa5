"""The built-in subjects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Builtin:
    kind: str
    builder: str
    """The name of a function in `adapters.tf.builders`."""
    summary: str
    replicas: int | None = None
    """Its replica count, if the user cannot choose one."""
    gpu_only: bool = False
    layout: Callable[[int], dict[str, Any]] = lambda replicas: {}
    """Its processes, as fields of a `Subject`."""
    base: str = ""
    """The built-in, without `tf.`, whose known deviations it inherits as a user's subclass does."""


def _one_each(replicas: int) -> dict[str, Any]:
    return {"workers": replicas}


def _two_and_two(replicas: int) -> dict[str, Any]:
    return {"worker_servers": 2, "parameter_servers": 2}


def _one_server(replicas: int) -> dict[str, Any]:
    return {"worker_servers": 1, "server_cpus": replicas}


_REAL = {
    "default": Builtin("default", "default", "The strategy in force outside every scope", 1),
    "one_device": Builtin("one_device", "one_device", "OneDeviceStrategy", 1),
    "mirrored": Builtin("mirrored", "mirrored", "MirroredStrategy"),
    "mirrored.reduction_to_one_device": Builtin(
        "mirrored", "reduction_to_one_device", "MirroredStrategy with ReductionToOneDevice"
    ),
    "mirrored.hierarchical_copy": Builtin(
        "mirrored", "hierarchical_copy", "MirroredStrategy with HierarchicalCopyAllReduce"
    ),
    "mirrored.nccl": Builtin(
        "mirrored",
        "nccl",
        "MirroredStrategy with NcclAllReduce (needs --gpu)",
        gpu_only=True,
        base="mirrored",
    ),
    "mirrored.reference_ops": Builtin(
        "mirrored",
        "reference_ops",
        "MirroredStrategy with ReferenceCrossDeviceOps",
        base="mirrored",
    ),
    "mirrored.reversed": Builtin(
        "mirrored",
        "reversed_devices",
        "MirroredStrategy with its devices listed last to first",
        base="mirrored",
    ),
    "central_storage": Builtin("central_storage", "central_storage", "CentralStorageStrategy"),
    "multi_worker": Builtin(
        "multi_worker",
        "multi_worker",
        "MultiWorkerMirroredStrategy, one process for each replica",
        layout=_one_each,
    ),
    "parameter_server": Builtin(
        "parameter_server",
        "parameter_server",
        "ParameterServerStrategy with 2 workers and 2 servers, and shared variables",
        1,
        layout=_two_and_two,
    ),
    "v1_parameter_server": Builtin(
        "parameter_server",
        "v1_parameter_server",
        "TensorFlow 1's ParameterServerStrategy, in a graph",
        1,
        layout=_two_and_two,
    ),
    "v1_central_storage": Builtin(
        "central_storage", "v1_central_storage", "TensorFlow 1's CentralStorageStrategy, in a graph"
    ),
    "remote_mirrored": Builtin(
        "mirrored",
        "remote_mirrored",
        "MirroredStrategy on the CPUs of another process",
        layout=_one_server,
    ),
    "remote_one_device": Builtin(
        "one_device",
        "remote_one_device",
        "OneDeviceStrategy on the CPU of another process",
        1,
        layout=_one_server,
    ),
}

_REFERENCE = [
    Builtin("default", "default", "The twin of tf.default", 1),
    Builtin("one_device", "one_device", "The twin of tf.one_device", 1),
    Builtin("mirrored", "mirrored", "The twin of tf.mirrored"),
    Builtin("central_storage", "central_storage", "The twin of tf.central_storage"),
    # With several workers, each gets its strategy anew for every case, in a thread of its own.
    Builtin("multi_worker", "mirrored", "The twin of tf.multi_worker", layout=_one_each),
    Builtin(
        "parameter_server",
        "reference_parameter_server",
        "The twin of tf.parameter_server",
        1,
        layout=_two_and_two,
    ),
    Builtin("tpu", "reference_tpu", "TPU-style replication, and the twin of a TPUStrategy"),
]

BUILTINS = {f"tf.{name}": builtin for name, builtin in _REAL.items()} | {
    f"ref.{builtin.kind}": builtin for builtin in _REFERENCE
}

MAIN_JOB = [
    f"{side}.{kind}"
    for kind in ("default", "one_device", "mirrored", "central_storage")
    for side in ("ref", "tf")
]
