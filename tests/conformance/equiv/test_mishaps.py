"""What befalls a correct program by chance, or through distcheck, never gives "differs"."""

import os
import signal
import textwrap

import psutil
import pytest
from helpers import DISTCHECK, wait_until

from distcheck.conformance.equiv.comparison import Comparison
from distcheck.conformance.equiv.request import Request, synchronous_subject
from distcheck.conformance.equiv.setup import launcher

pytestmark = pytest.mark.tensorflow
thorough = pytest.mark.thorough

PROGRAM = """
import os, signal, time
import numpy as np
import tensorflow as tf

def on_replicas():
    return tf.distribute.get_strategy().num_replicas_in_sync > 1

def first_time():
    marker = os.path.join(os.path.dirname(__file__), "marker")
    return not os.path.exists(marker) and bool(open(marker, "w"))

def build():
    rows, scale, rate = 8, 1.0, 0.1
{}
    weights = tf.Variable([1.0, 2.0])
    optimizer = tf.keras.optimizers.SGD(rate)
    optimizer.build([weights])

    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(scale * batch * weights)) / 4
        optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])

    return step, tf.data.Dataset.from_tensor_slices(tf.random.uniform((rows, 2))).batch(4)
"""


@pytest.fixture
def verdict(pool, tmp_path):
    """There is no sandbox, so that the program can tell its first run from later ones."""

    def call(mishap, subject="tf.mirrored", **options):
        file = tmp_path / "p.py"
        file.write_text(PROGRAM.format(textwrap.indent(mishap, "    ")))
        chosen = synchronous_subject(subject, None)
        request = Request("it", str(file), "build", chosen, None, 1, sandbox=False, **options)
        return Comparison(request).run(pool)

    return call


KILL = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.mark.parametrize(
    ("where", "subject"),
    [
        ("on_replicas()", "tf.mirrored"),
        pytest.param("not on_replicas()", "tf.mirrored", marks=thorough),
        pytest.param("on_replicas()", "tf.multi_worker", marks=thorough),
    ],
)
def test_after_a_kill_the_work_is_done_again(verdict, where, subject):
    report = verdict(f"if {where} and first_time(): {KILL}", subject)
    assert (report.verdict, report.reason) == ("equivalent", "")
    assert "killed from outside" in report.notes[-1]


@thorough
def test_a_kill_that_comes_every_time_is_a_finding(verdict):
    (finding,) = verdict(f"if on_replicas(): {KILL}").findings
    assert (finding.cause, "SIGKILL" in finding.evidence[0]) == ("fails", True)


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("os.abort()", "SIGABRT"),
        pytest.param("raise OSError('HTTP 503')", "HTTP 503", marks=thorough),
        pytest.param("time.sleep(100)", "no answer within 15 s", marks=thorough),
    ],
)
def test_a_failure_that_does_not_come_back_is_named(verdict, mishap, words):
    report = verdict(f"if on_replicas() and first_time(): {mishap}", timeout=15)
    assert (report.verdict, report.findings) == ("unknown", [])
    assert (report.reason_kind, words in report.reason) == ("failure-did-not-recur", True)


@thorough
def test_a_stall_in_the_garbage_collector_is_no_finding_even_if_it_comes_every_time(verdict):
    stall = """
class Stalls:
    def __del__(self):
        time.sleep(100)
if on_replicas():
    cycle = [Stalls()]
    cycle.append(cycle)
    del cycle
    __import__("gc").collect()
"""
    report = verdict(stall, timeout=15)
    assert (report.verdict, "collecting garbage" in report.reason) == ("unknown", True)


@thorough
def test_a_timeout_lengthens_the_deadline_of_the_replicas(verdict, monkeypatch):
    monkeypatch.setattr(launcher, "_HANG_SECONDS", 0)
    slow = "if on_replicas(): time.sleep(45)"
    assert verdict(slow, timeout=300).verdict == "equivalent"


@pytest.mark.parametrize(
    ("chance", "words"),
    [
        ("scale = 1 + time.time_ns() % 1009 / 1009", "the gradient of"),
        pytest.param("rate = 1 / (9 + os.getpid() % 400)", "the learning rate", marks=thorough),
        pytest.param("rows = 4 * (1 + os.getpid() % 400)", "the number of rows", marks=thorough),
    ],
)
@pytest.mark.thorough
def test_sides_that_were_set_up_differently_give_no_verdict(verdict, chance, words):
    report = verdict(chance)
    assert (report.verdict, report.findings) == ("unknown", [])
    assert "its set-up is not the same each time" in report.reason and words in report.reason


@pytest.mark.parametrize(
    "damage",
    [
        "drivers.loop.numbers = None",
        pytest.param("taps.gradients.storable = None", marks=thorough),
        pytest.param("taps.gradients.call_back = None", marks=thorough),
        pytest.param("archive.json = None", marks=thorough),
    ],
)
def test_an_error_in_the_probe_is_distchecks(verdict, damage):
    report = verdict(f"from distcheck.adapters import probe\nif on_replicas(): probe.{damage}")
    assert (report.verdict, report.findings) == ("unknown", [])
    assert report.reason_kind == "our-fault", report.reason


@thorough
def test_a_wrong_call_of_a_wrapped_function_is_the_programs(verdict):
    assert verdict("np.random.default_rng(1, 2, 3)").reason.startswith("it raises TypeError")


@thorough
@pytest.mark.parametrize("depth", [1, 2, 3], ids=["supervisor", "broker", "worker"])
@pytest.mark.sandbox
def test_whichever_process_is_killed_the_verdict_stands_and_nothing_is_left(
    launch, tmp_path, depth
):
    (tmp_path / "p.py").write_text(PROGRAM.format(""))
    process = launch(DISTCHECK, "equiv", "p.py:build")
    while process.stderr.readline() not in ("Step 1\n", ""):
        pass
    victim, family = psutil.Process(process.pid), wait_until(lambda: True, process)
    for _ in range(depth):
        victim = min(victim.children(), key=psutil.Process.create_time)
    victim.send_signal(signal.SIGKILL)
    out, err = process.communicate(timeout=300)
    assert (process.returncode, "killed from outside" in out) == (0, True), out + err
    assert os.listdir(tmp_path / "t") == []
    assert psutil.wait_procs(family, timeout=20)[1] == []
