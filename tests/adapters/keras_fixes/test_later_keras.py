"""The fixes on copies of Keras in which a fault has been mended, as a later release might."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import SUPPORT

pytestmark = [pytest.mark.tensorflow, pytest.mark.thorough]

SCALAR = {
    "src/losses/loss.py": """
_call = Loss.__call__
def _scaling(self, y_true, y_pred, sample_weight=None):
    is_scalar = not len(self.call(y_true, y_pred).shape)
    loss = _call(self, y_true, y_pred, sample_weight)
    return scale_loss_for_distribution(loss) if is_scalar else loss
Loss.__call__ = _scaling
"""
}
CLIPPING = {
    "src/backend/tensorflow/optimizer.py": """
def _clip_gradients(self, grads):
    grads = tf.distribute.get_replica_context().all_reduce("SUM", list(grads))
    return base_optimizer.BaseOptimizer._clip_gradients(self, grads)
TFOptimizer._clip_gradients = _clip_gradients
TFOptimizer._all_reduce_sum_gradients = lambda self, grads_and_vars: grads_and_vars
"""
}


@pytest.fixture
def with_keras(execute, tmp_path):
    """Runs code on a copy of Keras, whose files have had these lines added."""

    def call(additions, code):
        source = Path(importlib.util.find_spec("keras").origin).parent
        shutil.copytree(source, tmp_path / "site" / "keras", dirs_exist_ok=True)
        for name, lines in additions.items():
            with open(tmp_path / "site" / "keras" / name, "a") as file:
                file.write(lines)
        paths = os.pathsep.join(map(str, [tmp_path / "site", SUPPORT]))
        environment = os.environ | {"PYTHONPATH": paths, "XDG_CACHE_HOME": str(tmp_path / "cache")}
        return execute(sys.executable, "-c", code, env=environment)

    return call


def test_a_mended_fault_is_not_corrected_again(with_keras):
    code = """if True:
        from keras_programs import *
        program = Program(losses=(("mean", "mean"),), options=(("clipnorm", 0.2),))
        assert_alike(outcome(program, 2, fixed=False)[0], outcome(program, 1, fixed=False)[0])
        assert_mended(program)
        assert_mended(Program(batches=(5, 1), options=program.options, added="sum"))
    """
    done = with_keras(SCALAR | CLIPPING, code)
    assert done.code == 0, done.err


def test_a_fix_that_does_not_fit_stops_the_job_only_if_its_fault_shows(with_keras, tmp_path):
    ((file, mend),) = CLIPPING.items()
    misfit = """
_sum = TFOptimizer._all_reduce_sum_gradients
TFOptimizer._all_reduce_sum_gradients = lambda self, pairs, options=None: _sum(self, pairs)
"""
    code = """if True:
        from distcheck.adapters import keras_fixes
        from distcheck.adapters.keras_fixes.support import necessity
        keras_fixes.apply("clipping", "dropout", verbose=True)
        necessity._probe = None  # The answer has been kept.
        keras_fixes.apply("clipping")
    """
    refused = with_keras({file: misfit}, code)
    assert "fix clipping does not fit" in refused.err and "its fault still shows" in refused.err
    done = with_keras({file: mend + misfit}, code)
    assert done.code == 0, done.err
    assert ": dropout.\nThis Keras no longer needs: clipping." in done.err
