"""A mirrored strategy that adds half-precision values in float32, and so rounds only once."""

from collections.abc import Sequence

import tensorflow as tf


def _add(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    dtype = parts[0].dtype
    if dtype not in (tf.float16, tf.bfloat16):
        return tf.add_n(parts)
    return tf.cast(tf.add_n([tf.cast(part, tf.float32) for part in parts]), dtype)


class WideStrategy(tf.distribute.MirroredStrategy):
    def __init__(self, devices: Sequence[str] | None = None) -> None:
        super().__init__(devices, tf.distribute.ReductionToOneDevice(accumulation_fn=_add))
