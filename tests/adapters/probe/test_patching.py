import sys

import pytest

pytestmark = pytest.mark.tensorflow


@pytest.mark.thorough
def test_a_missing_symbol_is_an_error_that_names_the_version(execute):
    code = (
        "import tensorflow as tf; print(tf.__version__)\n"
        "from distcheck.adapters.patches import Patch\n"
        "from distcheck.adapters.probe.taps.patching import Tap, install\n"
        "class Outdated(Tap):\n"
        "    def patches(self):\n"
        "        yield Patch(tf.GradientTape, 'gone', print)\n"
        "install(Outdated())"
    )
    done = execute(sys.executable, "-c", code)
    assert f"must watch GradientTape.gone, which TensorFlow {done.out.strip()} " in done.err
