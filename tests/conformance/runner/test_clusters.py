"""Subjects that span processes, on real gRPC servers."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import systems
from cluster_faults import SERVED_FAULTS
from helpers import CATALOGUE, DISTCHECK, SUPPORT, examined, examining, named

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.subject import Subject, resolve
from distcheck.adapters.user_code.address import Address
from distcheck.reports.suite.causes import causes

pytestmark = pytest.mark.tensorflow

LOOP = f"{SUPPORT.parents[1]}/examples/training/custom_loop.py:fixed"
FILE = SUPPORT / "cluster_faults.py"
needs_mpi = pytest.mark.skipif(not shutil.which("mpiexec"), reason="mpiexec is not installed")


def workers(name, **options):
    return Subject(name, factory=Address(str(FILE), name), workers=2, **options)


def assert_conforms(found):
    statuses = {result.status for result in found.results}
    assert [r for r in found.results if r.status not in ("pass", "known", "unsupported")] == []
    assert "pass" in statuses


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("name", "replicas", "selection"),
    [
        ("tf.multi_worker", 3, "multi_worker. or on_write.only_first or concat.step"),
        ("tf.parameter_server", 1, "coordinator. or parameter_server. or sharded. or shared."),
        pytest.param("tf.v1_parameter_server", 1, "graph", marks=pytest.mark.thorough),
        pytest.param("tf.v1_central_storage", 2, "graph", marks=pytest.mark.thorough),
        ("tf.remote_mirrored", 2, "remote. or training.minimize"),
        pytest.param(
            "tf.remote_one_device", 1, "remote. or training.minimize", marks=pytest.mark.thorough
        ),
    ],
)
def test_a_built_in_cluster_conforms(pool, name, replicas, selection):
    assert_conforms(examined(pool, resolve(name, replicas), selection, blocking=False))


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("name", "selection", "clause"),
    [
        ("no_initial_broadcast", "multi_worker.chief", "multi_worker.chief"),
        ("the_same_id_everywhere", "run.result_shapes", "run.replica_id"),
        ("all_reduce_stays_local", "all_reduce.sequence", "all_reduce.sum"),
        ("one_rank_skips_a_collective", "all_reduce.sequence", "all_reduce.sum"),
    ],
)
def test_a_faulty_multi_worker_strategy_is_flagged(pool, name, selection, clause):
    found = examined(pool, workers(name), selection, ["eager"], timeout=6)
    assert causes(found)[0].clause == clause


@pytest.mark.thorough_after(2)
@pytest.mark.parametrize("clause", SERVED_FAULTS)
def test_a_faulty_strategy_on_servers_is_flagged(pool, clause):
    name, layout = SERVED_FAULTS[clause]
    subject = Subject(name, factory=Address(str(FILE), name), **layout)
    examination = examining(pool, subject, blocking=False)
    result = examination.result(CATALOGUE.checks[clause].cases[0])
    pool.end_groups(subject)
    assert (result.status, bool(result.differences)) == ("fail", True), result


def declare(folder, **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    (folder / "pyproject.toml").write_text("\n".join(["[tool.distcheck.subjects.mine]", *lines]))


@pytest.mark.thorough
@needs_mpi
def test_a_launcher_starts_the_workers(distcheck, tmp_path):
    launcher = "mpiexec -n {n}"
    declare(tmp_path, factory=f"{FILE}:correct", workers=2, launcher=launcher)
    done = distcheck("run", "mine", "-k", "all_reduce.sequence", "--mode", "eager")
    assert (done.code, done.statuses()) == (0, {"pass"}), done.err
    assert done.run["subjects"]["mine"]["workers"] == 2


@pytest.mark.thorough
@needs_mpi
@pytest.mark.parametrize(
    ("name", "code", "shown"),
    [
        ("the_same_id_everywhere", 1, "Expected"),
        ("correct", 0, "0 of "),
    ],
)
def test_a_repro_starts_its_workers_with_the_launcher(
    distcheck, execute, tmp_path, name, code, shown
):
    declare(tmp_path, factory=f"{FILE}:{name}", workers=2, launcher="mpiexec -n {n}")
    printed = distcheck("repro", "mine", "run.replica_id", "--mode", "eager")
    (tmp_path / "repro.py").write_text(printed.out)
    done = execute(sys.executable, "repro.py")
    assert (done.code, shown in done.out) == (code, True), done.out + done.err


@pytest.mark.thorough
@needs_mpi
def test_a_rank_hook_that_repeats_a_rank_is_refused(pool):
    subject = workers("correct", launcher="mpiexec -n {n}", rank=f"{FILE}:always_zero")
    with pytest.raises(CannotRun, match="say that they are ranks 0, 0"):
        pool.describe(subject)


@pytest.mark.thorough
def test_a_declared_parameter_server_strategy_gets_its_servers(pool, tmp_path, monkeypatch):
    declare(tmp_path, factory=f"{FILE}:parameter_server", workers=1, parameter_servers=3)
    monkeypatch.chdir(tmp_path)
    subject = named("mine")
    assert_conforms(examined(pool, subject, "round_robin or coordinator.join or v1.global_step_id"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"factory": "a:b", "worker": 2}, "Did you mean workers?"),
        ({"factory": "a:b", "workers": 0}, "workers"),
        ({"factory": "a:b", "rank": "RANK"}, "rank is for workers that a launcher starts"),
        ({"factory": "a:b", "launcher": "no-such-launcher {n}"}, "is not installed"),
        ({"factory": "a:b", "launcher": "mpiexec '"}, "launcher"),
        ({"factory": "absent.py:make"}, "no such file"),
        ({"factory": "tf.mirrored"}, "must be FILE.py:NAME"),
    ],
)
def test_a_bad_declaration_is_named(tmp_path, monkeypatch, keys, message):
    declare(tmp_path, **keys)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CannotRun, match=re.escape(message)):
        named("mine")


def test_workers_cannot_reach_the_network(pool):
    probe = "from distcheck.conformance.processes.network import isolate; exit(not isolate())"
    if subprocess.run([sys.executable, "-c", probe]).returncode:
        pytest.skip("this system gives no network namespace")
    assert pool.describe(workers("isolated")).replicas == 2
    pool.end_groups(workers("isolated"))


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    "words",
    [
        ("run", "tf.parameter_server", "-k", "run.args_list"),
        ("repro", "tf.multi_worker", "run.args_list"),
        pytest.param(("repro", "tf.remote_mirrored", "run.args_list"), marks=pytest.mark.thorough),
        pytest.param(
            ("kernels", "tensorflow", "--ranks", 2, "-k", "kernel.ranks"),
            marks=pytest.mark.thorough,
        ),
        pytest.param(("equiv", LOOP, "--subject", "tf.multi_worker"), marks=pytest.mark.thorough),
        pytest.param(
            ("equiv", LOOP, "--subject", "tf.multi_worker", "--no-sandbox"),
            marks=pytest.mark.thorough,
        ),
    ],
    ids=lambda words: " ".join(map(str, words)).replace(LOOP, "loop"),
)
def test_without_namespaces_servers_listen_on_the_loopback_alone(
    launch, distcheck, tmp_path, words
):
    command = (DISTCHECK, *words)
    if words[0] == "repro":
        (tmp_path / "repro.py").write_text(distcheck(*words).out)
        command = (sys.executable, "repro.py")
    process, hosts = launch(*systems.prefix("docker"), *command), set()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = {member.pid for member in psutil.Process(process.pid).children(recursive=True)}
            listening = [c for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN]
            hosts |= {c.laddr.ip.removeprefix("::ffff:") for c in listening if c.pid in family}
        time.sleep(0.05)
    assert (process.returncode, hosts) == (0, {"127.0.0.1"}), process.communicate()


@pytest.mark.thorough
def test_a_taken_port_and_a_second_run_change_no_verdict(distcheck, tmp_path):
    """Both runs share this machine's loopback."""
    declare(tmp_path, factory=f"{FILE}:first_port_is_taken", workers=2)
    environment = {**os.environ, "MARKERS": str(tmp_path), "DISTCHECK_SHARE_NETWORK": "1"}

    def one(name):
        selection = ("-k", "all_reduce.sequence", "--mode", "eager", "--json", name)
        return distcheck("run", "mine", *selection, env=environment)

    with ThreadPoolExecutor(2) as threads:
        for done in threads.map(one, ["a.json", "b.json"]):
            assert done.code == 0, done.out + done.err
    assert (tmp_path / "taken").exists()


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize("name", ["tf.multi_worker", "tf.parameter_server"])
def test_a_process_killed_in_mid_run_changes_no_verdict(tmp_path, name):
    command = [
        DISTCHECK,
        "run",
        name,
        "-k",
        "on_write. and not slice",
        "--mode",
        "eager",
        "-j",
        "1",
    ]
    controller = subprocess.Popen(
        [*command, "--json", "r.json"], cwd=tmp_path, stdout=subprocess.PIPE
    )
    assert b"cases" in controller.stdout.readline()
    time.sleep(1)
    family = psutil.Process(controller.pid).children(recursive=True)
    # The first child of the first supervisor: a rank, or a parameter server.
    supervisor = min(psutil.Process(controller.pid).children(), key=psutil.Process.create_time)
    min(supervisor.children(), key=psutil.Process.create_time).kill()
    out, _ = controller.communicate(timeout=300)
    assert controller.returncode == 0, out
    assert psutil.wait_procs(family, timeout=20)[1] == []


@pytest.mark.thorough
def test_a_repro_starts_its_own_cluster(distcheck, execute, tmp_path):
    case = "reduce.mean_range[beyond=sum]"
    (tmp_path / "repro.py").write_text(distcheck("repro", "tf.multi_worker", case).out)
    done = execute(sys.executable, "repro.py")
    assert (done.code, "Expected" in done.out) == (1, True), done.err
    refused = distcheck("repro", "tf.multi_worker", "multi_worker.dead_peer")
    assert (refused.code, "distcheck run tf.multi_worker" in refused.err) == (2, True)
