"""Whatever stops a command, what it had finished is saved, and nothing of it stays behind."""

import json
import os
import signal
import time

import pytest
from helpers import DISTCHECK, PYTEST, SUPPORT, saved, survivors, wait_until
from paced_checks import QUICK

CHECKS = SUPPORT / "paced_checks.py"
RUN = (DISTCHECK, "run", "ref.mirrored", "--checks", CHECKS, "--area", "paced", "--timeout", 600)
PLUGIN = (
    *(*PYTEST, "--distcheck", "ref.mirrored", "--distcheck-checks", CHECKS),
    *("--distcheck-area=paced", "--distcheck-timeout=600"),
    *("--distcheck-json=r.json", "--distcheck-html=r.html"),
)
REQUESTS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def stop(process, number, family, folder):
    """Sends the signal until the process has ended, as an impatient user or scheduler does."""
    deadline = time.monotonic() + 25
    assert list((folder / "t").glob("distcheck*"))
    while process.poll() is None and time.monotonic() < deadline:
        os.killpg(process.pid, number)
        time.sleep(0.01)
    out, err = process.communicate(timeout=60)
    assert family
    assert survivors(family) == []
    assert list((folder / "t").glob("distcheck*")) == []
    return out, err


def assert_quick_ones_saved(folder):
    run = json.loads((folder / "r.json").read_text())
    assert [result["status"] for result in run["results"]] == ["pass"] * QUICK
    assert run["complete"] is False


@pytest.mark.thorough_after(2)
@pytest.mark.parametrize("number", REQUESTS)
def test_a_run_that_is_asked_to_stop_writes_every_file(launch, tmp_path, number):
    process = launch(*RUN, "--json", "r.json", "--html", "r.html", "--write-expect=k.toml", "-j1")
    family = wait_until((tmp_path / "waiting").exists, process)
    out, err = stop(process, number, family, tmp_path)
    assert (process.returncode, err) == (2, "distcheck: interrupted\n")
    assert "No verdict" in out
    assert_quick_ones_saved(tmp_path)
    assert "No verdict" in (tmp_path / "r.html").read_text()
    assert not (tmp_path / "k.toml").exists()


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    "command",
    [(*RUN, "--json", "r.json"), (*RUN, "--json", "r.json", "--reverse"), PLUGIN],
    ids=["run", "as prerequisites", "pytest"],
)
def test_results_are_saved_while_no_further_one_arrives(launch, tmp_path, command):
    process = launch(*command)
    family = wait_until(lambda: len(saved(tmp_path / "r.json")) == QUICK, process)
    stop(process, signal.SIGKILL, family, tmp_path)
    assert_quick_ones_saved(tmp_path)


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("number", "options"), [*((n, []) for n in REQUESTS), (signal.SIGTERM, ["-n", 1])]
)
def test_pytest_that_is_asked_to_stop_writes_every_file(launch, tmp_path, number, options):
    process = launch(*PLUGIN, *options)
    wait_until((tmp_path / "waiting").exists, process)
    family = wait_until(lambda: not options or len(saved(tmp_path / "r.json")) == QUICK, process)
    out, _ = stop(process, number, family, tmp_path)
    assert f"{QUICK} passed" in out
    assert_quick_ones_saved(tmp_path)
    assert "No verdict" in (tmp_path / "r.html").read_text()


@pytest.mark.thorough
def test_under_nohup_a_hang_up_stops_nothing(launch, tmp_path):
    process = launch("nohup", *RUN, "--json", "r.json")
    wait_until((tmp_path / "waiting").exists, process)
    process.send_signal(signal.SIGHUP)
    (tmp_path / "go").touch()
    assert process.wait(60) == 0


@pytest.mark.tensorflow
@pytest.mark.thorough_after(1)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
@pytest.mark.sandbox
def test_equiv_that_is_asked_to_stop_writes_every_file(launch, tmp_path, number):
    (tmp_path / "p.py").write_text(
        "import tempfile, time\ntempfile.mkstemp('.up')\ntime.sleep(600)"
    )
    process = launch(DISTCHECK, "equiv", "p.py", "--json", "r.json", "--html", "r.html")
    family = wait_until(lambda: any((tmp_path / "t").glob("*/*/tmp/*.up")), process)
    _, err = stop(process, number, family, tmp_path)
    assert process.returncode == 2
    assert err.endswith("Setting the program up\ndistcheck: could not check p.py: interrupted\n")
    assert json.loads((tmp_path / "r.json").read_text())["reason"] == "interrupted"
    assert "Could not tell" in (tmp_path / "r.html").read_text()


@pytest.mark.thorough
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_bench_keeps_its_timings(launch, tmp_path, number):
    process = launch(DISTCHECK, "bench", "--json", "b.json")
    family = wait_until(lambda: saved(tmp_path / "b.json", "timings"), process)
    stop(process, number, family, tmp_path)
    bench = json.loads((tmp_path / "b.json").read_text())
    assert (bench["complete"], bench["timings"][0]["size"]) == (False, 1024)


@pytest.mark.thorough
def test_kernels_shows_the_faults_found_so_far(launch, tmp_path):
    (tmp_path / "k.py").write_text(
        "import time\n"
        "def wrong_then_slow(values):\n"
        "    if len(values) == 3:\n"
        "        open('waiting', 'w').close()\n"
        "        time.sleep(600)\n"
    )
    process = launch(DISTCHECK, "kernels", "k.py:wrong_then_slow", "--timeout", 600)
    family = wait_until((tmp_path / "waiting").exists, process)
    out, _ = stop(process, signal.SIGHUP, family, tmp_path)
    assert (process.returncode, "it returned NoneType" in out) == (2, True)
