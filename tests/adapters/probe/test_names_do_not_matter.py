"""A verdict does not depend on what a program's functions and folders are called."""

import json
import os

import pytest

pytestmark = [pytest.mark.tensorflow, pytest.mark.sandbox]

SCRIPT = """
import tensorflow as tf
{before}

def {function}():
    strategy = tf.distribute.MirroredStrategy()
    with strategy.scope():
        weights = tf.Variable(tf.ones([6]))
        optimizer = tf.keras.optimizers.SGD(0.1)
        optimizer.build([weights])

    def step(batch):
        with tf.GradientTape() as tape:
            errors = tf.square(batch * weights)
            loss = {loss}
        optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])

    data = tf.data.Dataset.from_tensor_slices(tf.reshape(tf.range(96.0) / 96, [16, 6])).batch(8)
    for batch in strategy.experimental_distribute_dataset(data):
        strategy.run(step, (batch,))

{function}()
"""


@pytest.fixture
def compare(distcheck, tmp_path):
    """Returns the verdict on a script, and the cause and the line of code of each finding."""

    def call(path, loss, function="train", before="", **options):
        script = tmp_path / path
        script.parent.mkdir(exist_ok=True)
        script.write_text(SCRIPT.format(function=function, loss=loss, before=before))
        done = distcheck("equiv", script, "--steps", 1, "--json", "report.json", **options)
        assert done.code in (0, 1), done.out + done.err
        report = json.loads((tmp_path / "report.json").read_text())
        findings = []
        for finding in report["findings"]:
            assert tmp_path / finding["where"]["file"] == script
            line = script.read_text().splitlines()[finding["where"]["line"] - 1]
            findings.append((finding["cause"], line.strip()))
        return report["verdict"], findings

    return call


def test_a_function_called_build_keeps_its_dropout_handling(compare):
    loss = "tf.reduce_sum(tf.nn.dropout(errors, 0.5)) / 8"
    assert compare("train.py", loss, function="build") == ("equivalent", [])


@pytest.mark.thorough
def test_a_failure_in_a_folder_called_telescope_is_not_about_the_scope(compare):
    loss = "tf.reduce_sum(tf.reshape(errors, [8, 6])) / 8"
    result = compare("telescope/train.py", loss, before="unused = tf.keras.metrics.Mean()")
    assert result == ("differs", [("fails", f"loss = {loss}")])


@pytest.mark.thorough
def test_a_script_in_a_folder_called_my_packages_is_the_users(compare):
    loss = "tf.reduce_mean(errors)"
    result = compare("my-packages/train.py", loss)
    assert result == ("differs", [("update-scale", f"loss = {loss}")])


@pytest.mark.thorough
def test_a_library_on_pythonpath_is_not_the_users(compare, tmp_path):
    target = tmp_path / "target"
    (target / "objectives-1.0.dist-info").mkdir(parents=True)
    (target / "objectives-1.0.dist-info" / "RECORD").write_text("objectives.py,,\n")
    (target / "objectives.py").write_text(
        "import tensorflow as tf\ndef average(errors):\n    return tf.reduce_mean(errors)\n"
    )
    loss, environment = "objectives.average(errors)", os.environ | {"PYTHONPATH": str(target)}
    result = compare("train.py", loss, before="import objectives", env=environment)
    assert result == ("differs", [("update-scale", f"loss = {loss}")])
