"""In the sandbox, files behave as they do outside it, and none of them really changes."""

import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import pytest
import systems
from file_operations import plant, snapshot
from helpers import SUPPORT

from distcheck.conformance.processes.sandbox.calls import SIGNATURES

PYTHON = (sys.executable, "-c")
ON_EACH_SYSTEM = pytest.mark.parametrize("system", systems.WITH_A_SANDBOX)


@pytest.mark.parametrize(
    ("system", "trees"),
    [
        *((system, 40) for system in systems.WITH_A_SANDBOX),
        pytest.param("plain", 1500, marks=pytest.mark.thorough),
    ],
)
def test_random_operations_give_what_they_give_for_real(
    sandboxed, execute, tmp_path, system, trees
):
    for seed in range(trees):
        plant(tmp_path / "trees" / str(seed))
    before = snapshot(tmp_path / "trees")
    command = (sys.executable, SUPPORT / "file_operations.py", tmp_path / "trees")
    inside = sandboxed(*command, system=system)
    assert (inside.code, inside.err) == (0, "")
    assert snapshot(tmp_path / "trees") == before
    assert inside.out.splitlines() == execute(*command).out.splitlines()
    assert snapshot(tmp_path / "trees") != before


SHELL_TOOLS = """
set -e
mv runs runs.1; mkdir -p runs/new/deep; cp -a runs.1 runs/copy; echo more >> runs.1/log
(cd runs/new && echo inner > deep/file && tar czf ../all.tgz . && pwd)
tar xzf runs/all.tgz -C ../elsewhere; sed -i s/old/new/ ../elsewhere/best; ln -sfn runs/new latest
part=$(mktemp); echo atomic > $part; mv $part runs/model; mv runs/copy $TMPDIR; cat $TMPDIR/copy/log
chmod 600 runs.1/weights; touch -d 2001-01-01 runs.1/weights; rm -r runs.1/sub
find . ../elsewhere | sort; cat runs.1/log latest/deep/file runs/model ../elsewhere/best
"""


def plant_outputs(tmp_path):
    for name in "work/runs/log", "work/runs/weights", "work/runs/sub/x", "elsewhere/best":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("old\n")


@ON_EACH_SYSTEM
def test_shell_tools_work_and_leave_no_trace(sandboxed, execute, scratch, tmp_path, system):
    plant_outputs(tmp_path)
    before, weights = snapshot(tmp_path), (tmp_path / "work/runs/weights").stat()
    inside = sandboxed("sh", "-c", SHELL_TOOLS, system=system)
    assert (inside.code, inside.err) == (0, "")
    assert snapshot(tmp_path) == before
    after = (tmp_path / "work/runs/weights").stat()
    assert (after.st_mode, after.st_mtime) == (weights.st_mode, weights.st_mtime)
    assert inside.out == execute("sh", "-c", SHELL_TOOLS, **scratch).out


@pytest.mark.parametrize("system", ["docker", "without-landlock"])
def test_the_guard_refuses_by_itself(execute, tmp_path, system):
    """Here no broker leads the writes elsewhere."""
    plant_outputs(tmp_path)
    guard = "landlock" if system == "docker" else "read_only"
    code = f"""if True:
        import os
        from distcheck.conformance.processes.sandbox import {guard}
        {guard}.enter([{str(tmp_path / "elsewhere")!r}])
        os.system("rm -r work/runs/sub; true > work/runs/log; mv work w; mkdir n; rm elsewhere/*")
    """
    before = snapshot(tmp_path)
    execute(*systems.prefix(system), *PYTHON, code)
    assert snapshot(tmp_path) == before | {"elsewhere": {}}


@ON_EACH_SYSTEM
def test_shared_memory_works_and_is_not_the_real_one(sandboxed, system):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "data").write_text("old")
        code = f"""if True:
            import multiprocessing, shutil
            shutil.rmtree({folder!r})
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                print(pool.map(abs, [-1, -2]))
        """
        assert sandboxed(*PYTHON, code, system=system).out == "[1, 2]\n"
        assert snapshot(folder) == {"data": b"old"}


def test_a_module_that_was_just_written_can_be_imported(sandboxed):
    code = "import json; open('helper.py', 'w').write('print(7)'); import helper"
    assert sandboxed(*PYTHON, code).out == "7\n"


@pytest.mark.parametrize("system", ["docker", "without-landlock"])
def test_only_the_named_caches_fill(sandboxed, tmp_path, system):
    script = """cd; for f in .keras/datasets .cache/huggingface/hub .cache/mine .cache/huggingface
    do mkdir -p $f; echo new > $f/x; done; echo y > part; mv part .keras"""
    assert sandboxed("sh", "-c", script, system=system).code == 0
    assert snapshot(tmp_path / "home") == {
        ".keras": {"datasets": {"x": b"new\n"}, "part": b"y\n"},
        ".cache": {"huggingface": {"hub": {"x": b"new\n"}}},
    }


def test_a_cache_is_no_way_to_other_files(sandboxed, tmp_path):
    plant_outputs(tmp_path)
    (tmp_path / "home/.keras").mkdir()
    (tmp_path / "home/.keras/best").symlink_to(tmp_path / "elsewhere/best")
    before = snapshot(tmp_path)
    script = "rm -r runs; echo new > ~/.keras/best; cat ../elsewhere/best"
    assert sandboxed("sh", "-c", script, TFDS_DATA_DIR=".").out == "new\n"
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("script", "what"),
    [
        ("mkfifo new", "the making of the named pipe {}/new"),
        ("echo > pipe", "a write to the named pipe or disk {}/pipe"),
        ("cp /bin/true tool; ./tool", "the start of the newly written or moved program {}/tool"),
    ],
)
def test_what_cannot_be_led_elsewhere_is_named(sandboxed, tmp_path, script, what):
    os.mkfifo(tmp_path / "work/pipe")
    done = sandboxed("sh", "-c", script)
    assert (done.code > 0, done.out) == (True, f"blocked: {what.format(tmp_path / 'work')}\n")


@pytest.mark.parametrize(
    ("processor", "header"),
    [
        ("x86_64", f"{platform.machine()}-linux-gnu/asm/unistd_64.h"),
        ("aarch64", "asm-generic/unistd.h"),
    ],
)
def test_the_numbers_of_the_calls_are_those_of_linuxs_headers(processor, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"there is no {path}")
    found = re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", path.read_text())
    numbers = {name: int(number) for name, number in found}
    numbers.setdefault("newfstatat", numbers.get("fstatat"))
    ours = {name: getattr(signature, processor) for name, signature in SIGNATURES.items()}
    assert ours == {name: numbers.get(name) for name in SIGNATURES}
