"""The failures that are told apart by a trait of their exception, and by nothing else."""

import json
from importlib import metadata

import pytest

from distcheck.adapters.keras_versions import is_keras_2, legacy_keras_is_requested

pytestmark = [pytest.mark.tensorflow, pytest.mark.thorough]

PROGRAM = """
import numpy as np
from tensorflow import keras

def make():
    model = keras.Sequential([keras.Input((3,)), keras.layers.{layer}, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model, (np.ones((16, 3), "float32"), np.ones((16, 1), "float32")), dict(batch_size=8)
"""


@pytest.mark.parametrize(
    ("layer", "clause"),
    [("GaussianNoise(0.1)", "keras.dropout"), ("BatchNormalization()", "keras.moving_statistics")],
)
def test_central_storage_refuses_the_assignment_of_a_layer(distcheck, tmp_path, layer, clause):
    if is_keras_2(metadata.version("keras")) or legacy_keras_is_requested():
        pytest.skip("the fault is that of Keras 3")
    (tmp_path / "p.py").write_text(PROGRAM.format(layer=layer))
    options = ["--subject", "tf.central_storage", "--steps", 1, "--json", "report.json"]
    done = distcheck("equiv", "p.py:make", *options)
    assert done.code == 1, done.out + done.err
    finding = json.loads((tmp_path / "report.json").read_text())["findings"][0]
    assert finding["cause"] == "fails"
    assert f"({clause})" in finding["keras_fault"]
