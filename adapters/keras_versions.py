"""Tells Keras 2 from Keras 3, without importing either."""

from __future__ import annotations

import os

KERAS_PACKAGES = ("keras", "tf_keras")
"""`keras` is Keras 2 beside TensorFlow 2.15, and later Keras 3. `tf_keras` is always Keras 2."""
LEGACY_KERAS_VARIABLE = "TF_USE_LEGACY_KERAS"


def is_keras_2(version: str) -> bool:
    return version.partition(".")[0] == "2"


def legacy_keras_is_requested() -> bool:
    """Whether the environment makes `tf.keras` Keras 2. These are the values TensorFlow accepts."""
    return os.environ.get(LEGACY_KERAS_VARIABLE) in ("1", "true", "True")
