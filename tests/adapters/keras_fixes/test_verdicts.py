"""With the fixes, the suite and `equiv` find nothing wrong with Keras."""

import re

import pytest
from helpers import SUPPORT

from distcheck.adapters.keras_fixes.support.names import NAMES
from distcheck.conformance import cli

MIXED = ("--checks", SUPPORT / "fixed_checks.py", "--timeout", 120)
PROGRAMS = SUPPORT / "programs"


def statuses(done):
    assert done.code == 0, done.out + done.err
    return done.statuses() - {"unsupported"}


@pytest.mark.parametrize(
    ("words", "fixes", "subjects"),
    [
        ("tf.mirrored", (), ["tf.mirrored"]),
        ("tf.mirrored --keras-fixes", NAMES, ["tf.mirrored"]),
        ("--keras-fixes tf.mirrored", NAMES, ["tf.mirrored"]),
        ("--keras-fixes Dropout,on_batch mine", ("dropout", "on-batch"), ["mine"]),
        ("--keras-fixes mine", NAMES, ["mine"]),
        ("tf.mirrored --keras-fixes mine", NAMES, ["tf.mirrored", "mine"]),
        ("--keras-fixes dropout", ("dropout",), []),
    ],
)
def test_the_option_may_stand_anywhere(words, fixes, subjects, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.distcheck.subjects.mine]\nfactory = "m:make"')
    monkeypatch.chdir(tmp_path)
    arguments = cli.parse(["run", *words.split()])
    assert (arguments.keras_fixes, arguments.subjects) == (fixes, subjects)


def test_an_unknown_fix_is_refused(distcheck):
    done = distcheck("equiv", "train.py", "--keras-fixes", "droput")
    assert (done.code, "Did you mean dropout?" in done.err) == (2, True)


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_keras_2_is_refused(distcheck, monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    done = distcheck("run", "tf.mirrored", "--keras-fixes")
    assert (done.code, "is for Keras 3, and tf.keras is Keras 2" in done.err) == (2, True)


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_only_what_the_chosen_fixes_mend_is_no_longer_expected(distcheck):
    selection = ("-k", "keras.clipping or keras.seeded_dropout")
    done = distcheck("run", "tf.mirrored", "--keras-fixes", "clipping", *selection)
    found = {(result["clause"], result["status"]) for result in done.run["results"]}
    assert found == {("keras.clipping", "pass"), ("keras.seeded_dropout", "known")}
    assert done.run["environment"]["keras fixes"] == "clipping accumulation"


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_a_whole_job_on_two_workers(distcheck):
    selection = ("--area", "fixed", "-k", "whole_job or two_networks", "--mode", "function")
    done = distcheck("run", "tf.multi_worker", "--keras-fixes", *MIXED, *selection)
    assert statuses(done) == {"pass"}


@pytest.mark.tensorflow
@pytest.mark.thorough
@pytest.mark.parametrize(
    "subject", ["tf.mirrored", "tf.mirrored --replicas 3", "tf.multi_worker", "tf.central_storage"]
)
def test_nothing_is_left(distcheck, subject):
    options = ("--keras-fixes", *MIXED, "--area", "keras", "--area", "fixed", "-j", 1)
    assert statuses(distcheck("run", *subject.split(), *options, timeout=1800)) == {"pass"}


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_equiv_offers_the_fix_and_then_confirms_it(distcheck):
    command = ("equiv", f"{PROGRAMS}/models.py:last_batch", "--steps", 1)
    before, after = distcheck(*command), distcheck(*command, "--keras-fixes")
    assert (before.code, after.code) == (1, 0), after.out + after.err
    assert 'keras_fixes.apply("losses")' in before.out
    assert "With this change the program is equivalent." in " ".join(before.out.split())
    assert "the same on 2 replicas with the Keras fixes" in after.out


@pytest.mark.tensorflow
@pytest.mark.thorough
@pytest.mark.sandbox
def test_a_loss_that_asks_for_the_replica_count_stays_right(distcheck):
    program = f"{PROGRAMS}/worked_round.py"
    done = distcheck("equiv", "--keras-fixes", program, "--steps", 1, "--", "asked")
    assert done.code == 0, done.out + done.err


@pytest.mark.tensorflow
@pytest.mark.thorough
@pytest.mark.sandbox
def test_equiv_blames_the_fixes_for_a_fault_that_they_correct_twice(distcheck):
    done = distcheck("equiv", f"{PROGRAMS}/worked_round.py", "--steps", 1, "--", "stored")
    assert done.code == 1, done.out + done.err
    assert "2 times too small, because of the Keras fixes" in done.out
    assert re.findall(r"\d+ \| +(\S.*)", done.out) == ["keras_fixes.apply()"]
