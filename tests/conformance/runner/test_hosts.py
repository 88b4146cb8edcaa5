"""Workers on several hosts, started by a real mpiexec. The hosts are namespaces of the test's."""

import json
import re
import signal
import time

import hosts
import pytest
from helpers import DISTCHECK, SUPPORT, refused, saved, wait_until

pytestmark = [pytest.mark.tensorflow, pytest.mark.skipif(bool(why := hosts.lacking()), reason=why)]
thorough = pytest.mark.thorough
WAITING = ("run", "mine", "--checks", SUPPORT / "host_checks.py", "-k", "far.", "--json", "r.json")


@pytest.fixture
def cluster(request, tmp_path):
    with hosts.Cluster(getattr(request, "param", 0)) as made:
        declare(tmp_path, made.launcher, listen=True)
        yield made


def declare(folder, launcher, **more):
    keys = {"factory": f"{SUPPORT}/cluster_faults.py:correct", "workers": 3, "launcher": launcher}
    lines = [f"{key} = {json.dumps(value)}" for key, value in (keys | more).items()]
    (folder / "pyproject.toml").write_text("\n".join(["[tool.distcheck.subjects.mine]", *lines]))


@pytest.fixture
def on_head(cluster, execute):
    return lambda *words, **options: execute(*cluster.on("head"), DISTCHECK, *words, **options)


@pytest.fixture
def waiting(cluster, launch, tmp_path):
    """A run in which the rank on b keeps the others waiting."""
    process = launch(*cluster.on("head"), DISTCHECK, *WAITING, "--timeout", 100)
    wait_until(lambda: (tmp_path / "waiting").exists() and saved(tmp_path / "r.json"), process)
    return process


def assert_nothing_is_left(cluster, names=tuple(hosts.ADDRESSES), seconds=10):
    deadline = time.monotonic() + seconds
    while left := [x for n in names for x in [*cluster.processes(n), *cluster.temporary_files(n)]]:
        assert time.monotonic() < deadline, left
        time.sleep(0.2)


def statuses(done):
    return {(r["check"], r["mode"]): r["status"] for r in done.run["results"]}


@thorough
@pytest.mark.parametrize(
    ("cluster", "selection"),
    [(0, "multi_worker. or loop."), (0.02, "all_reduce.sum")],
    indirect=["cluster"],
)
def test_three_hosts_give_the_statuses_of_one(cluster, on_head, distcheck, tmp_path, selection):
    words = ("run", "mine", "-k", selection)
    far = on_head(*words, timeout=1500)
    assert far.code == 0, far.out + far.err
    found = statuses(far)
    assert_nothing_is_left(cluster)
    declare(tmp_path, "")
    assert statuses(distcheck(*words, timeout=1500)) == found


@thorough
def test_a_hang_names_the_rank_its_host_and_its_line(cluster, on_head, tmp_path):
    done = on_head(*WAITING, "--timeout", 2)
    first, hung = saved(tmp_path / "r.json")
    assert (done.code, first["status"], hung["status"]) == (1, "pass", "timeout"), done.err
    assert hung["stacks"].startswith("No answer from worker 1 on b.\n")
    assert re.search(r'host_checks.py", line \d+ in waits', hung["stacks"])
    assert_nothing_is_left(cluster)


def test_no_command_line_has_the_secret_and_a_killed_controller_leaves_nothing(
    cluster, waiting, tmp_path
):
    everyone = [process for name in hosts.ADDRESSES for process in cluster.processes(name)]
    told = "".join(process.environ().get("DISTCHECK_START", "") for process in everyone)
    (secret,) = set(re.findall(r'"secret": "(\w+)"', told))
    assert not any(secret in word for process in everyone for word in process.cmdline())
    waiting.send_signal(signal.SIGKILL)
    assert_nothing_is_left(cluster)
    assert [result["status"] for result in saved(tmp_path / "r.json")] == ["pass"]


@thorough
@pytest.mark.parametrize("mishap", ["cut_off", "switch_off"])
def test_a_lost_host_is_no_verdict_and_loses_nothing(cluster, waiting, tmp_path, mishap):
    getattr(cluster, mishap)("b")
    _, err = waiting.communicate(timeout=200)
    assert (waiting.returncode, "the host b is lost" in err) == (2, True), err
    assert [result["status"] for result in saved(tmp_path / "r.json")] == ["pass"]
    left = ["head", "a", "c", *["b"] * (mishap == "cut_off")]
    assert_nothing_is_left(cluster, left, seconds=30)


def test_without_listen_no_port_is_opened_and_the_message_says_so(cluster, on_head, tmp_path):
    declare(tmp_path, cluster.launcher)
    refused(on_head(*WAITING), "listen")


@thorough
@pytest.mark.parametrize(("rows", "code"), [("12.0", 0), ("tf.cast(tf.shape(x)[0], 'float32')", 1)])
def test_equiv_compares_workers_on_other_hosts(cluster, on_head, tmp_path, rows, code):
    (tmp_path / "train.py").write_text(LOOP.format(rows=rows))
    done = on_head("equiv", "train.py", "--subject", "mine", "--steps", 2)
    assert done.code == code, done.out + done.err
    assert ("train.py:13" in done.out) == bool(code)
    assert_nothing_is_left(cluster)


@thorough
def test_other_hosts_have_a_sandbox_too(cluster, on_head, tmp_path):
    """The second stage is checked without --stages."""
    harm = f"""
import contextlib, os, socket
os.remove("precious")
if socket.gethostname() != "head":
    with contextlib.suppress(OSError):
        socket.create_connection(("{hosts.ADDRESSES["head"]}", 9))
"""
    again = "optimizer.learning_rate = 0.01\nfor batch in data:\n    train(batch)\n"
    (tmp_path / "precious").touch()
    (tmp_path / "train.py").write_text(harm + LOOP.format(rows="12.0") + again)
    done = on_head("equiv", "train.py", "--subject", "mine", "--steps", 1, "-v")
    assert (done.code, "in stage 2" in done.out) == (0, True), done.out + done.err
    assert f"blocked a connection to {hosts.ADDRESSES['head']}:9" in done.out
    assert (tmp_path / "precious").exists()
    assert_nothing_is_left(cluster)


LOOP = """import numpy as np, tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rows = np.random.default_rng(0).normal(size=(36, 1200)).astype("float32")
data = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices(rows).batch(12))
with strategy.scope():
    w = tf.Variable(tf.random.normal([1200, 1000]) / 30)
    optimizer = tf.keras.optimizers.SGD(0.1)
    optimizer.build([w])

def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(x @ w)) / {rows}
    optimizer.apply_gradients([(tape.gradient(loss, w), w)])

train = tf.function(lambda x: strategy.run(step, (x,)))
for batch in data:
    train(batch)
"""
