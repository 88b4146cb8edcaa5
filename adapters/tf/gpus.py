"""Chooses GPUs, and makes their arithmetic fit for comparing."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

VARIABLES = {
    # Several workers share each GPU. Unlike `set_memory_growth`, this also reaches a factory's.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    # With determinism, these ops would raise. Their noise is measured like any other.
    "TF_DISABLE_SEGMENT_REDUCTION_OP_DETERMINISM_EXCEPTIONS": "1",
    "TF_DISABLE_SPARSE_SOFTMAX_XENT_WITH_LOGITS_OP_DETERMINISM_EXCEPTIONS": "1",
}
_NO_LIMIT_MIB = 1 << 18
"""A logical GPU must be given a limit. With growth it takes only what it uses."""


def shares(physical: int, replicas: int) -> list[int]:
    """Into how many logical GPUs each physical one is split. Empty if none need be."""
    if not physical:
        raise LookupError("--gpu needs a GPU, and TensorFlow sees none here")
    each, rest = divmod(replicas, physical)
    return [each + (i < rest) for i in range(physical)] if physical < replicas else []


def logical_gpus(tf: Any, count: int) -> list[str]:
    """TensorFlow allows a split only before its first op."""
    os.environ.update(VARIABLES | dict(os.environ))  # A repro is no worker, and lacks them.
    found = tf.config.list_physical_devices("GPU")
    part = tf.config.LogicalDeviceConfiguration(memory_limit=_NO_LIMIT_MIB)
    for gpu, parts in zip(found, shares(len(found), count), strict=False):
        tf.config.set_logical_device_configuration(gpu, [part] * parts)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    return [f"/gpu:{i}" for i in range(count)]


def are_among(devices: Iterable[str]) -> bool:
    return any("gpu:" in device.lower() for device in devices)


def steady(tf: Any) -> str:
    """Returns what it has done. TF32 keeps 10 bits, where every tolerance counts on 23."""
    tf.config.experimental.enable_tensor_float_32_execution(False)
    tf.config.experimental.enable_op_determinism()
    _allow_unseeded_draws()
    return "TF32 off, deterministic ops"


def _allow_unseeded_draws() -> None:
    """Determinism refuses them. One seed for all would make the replicas draw alike."""
    from tensorflow.python.framework import random_seed
    from tensorflow.python.ops import stateful_random_ops

    for module in random_seed, stateful_random_ops:
        module.config = SimpleNamespace(is_op_determinism_enabled=lambda: False)
    get_seed = random_seed.get_seed

    def get_any_seed(op_seed: Any) -> Any:
        seeds = get_seed(op_seed)
        return (1 + secrets.randbits(30), secrets.randbits(30)) if seeds[0] is None else seeds

    random_seed.get_seed = get_any_seed
