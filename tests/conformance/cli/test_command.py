"""The command, as a user meets it."""

import os
import pty
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from helpers import CATALOGUE, DISTCHECK, faulty, refused

from distcheck.conformance.config import expectations
from distcheck.conformance.suite.selection import offered

SMALL = ("-k", "run.args_list")


@pytest.mark.thorough_after(3)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "ref.mirored"], "Did you mean ref.mirrored?"),
        (["run", "absent.py:make"], "absent.py: no such file"),
        (["run", "mine.py"], "mine.py:NAME"),
        (["run", "mine.py:"], "not of the form"),
        (["run", "tf.mirrored.nccl"], "--gpu"),
        (["run", "ref.mirrored", "-k", "all_reduce.sun"], "Did you mean all_reduce.sum?"),
        (["run", "ref.mirrored", "-k", "run and"], "cannot read -k"),
        (["run", "ref.mirrored", "-k", "checkpoint", "--mode", "xla"], "in mode xla"),
        (["run", "ref.mirrored", "--replicas", "0"], "from 1 to 64"),
        (["run", "ref.mirrored", "--timeout", "nan"], "not a number"),
        (["run", "ref.mirrored", "--html", "absent/report.html"], "cannot write absent/report"),
        (["run", "ref.mirrored", "--json", "."], "it is a folder"),
        (["run", "ref.mirrored", "--json", "a", "--html", "a"], "two different files"),
        (["run", "ref.mirrored", "--expect", "absent.toml"], "cannot read absent.toml"),
        (["report", "absent.json", "--html", "r.html"], "cannot read absent.json"),
        (["report", "absent.json"], "say what to write"),
        (["run", "ref.mirrored", "--checks", "absent.py"], "absent.py: no such file"),
        (["fuzz", "ref.mirrored"], "its own twin"),
        (["repro", "ref.mirrored", "run.args"], "choose tf.mirrored"),
        (["repro", "ref.mirrored", "run.arg"], "Did you mean run.args?"),
        (["repro", "ref.mirrored", "run.args_list", "--mode", "xla"], "only eager"),
    ],
)
def test_bad_input_is_refused_before_any_work(distcheck, tmp_path, arguments, message):
    refused(distcheck(*arguments), message)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.tensorflow
@pytest.mark.thorough_after(2)
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def maker(): pass", "has no make. Did you mean maker?"),
        ("def make():\n    raise KeyError('no devices')", r"KeyError: 'no devices' \(at .*:2\)"),
        ("def make(): return 3", "returned int, not a strategy"),
        ("make = 3", "must be a function"),
        ("def make(:", "SyntaxError"),
        ("import sys\nsys.exit(3)", "SystemExit"),
        ("import os\ndef make(): os._exit(7)", r"died while starting \(exit code 7\)"),
    ],
)
def test_a_bad_factory_is_named(pool, tmp_path, source, message):
    from distcheck.adapters.errors import CannotRun
    from distcheck.adapters.subjects.subject import resolve

    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(CannotRun, match=message):
        pool.describe(resolve(f"{tmp_path}/mine.py:make"))


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_a_bad_factory_stops_the_run_before_other_subjects_are_examined(distcheck, tmp_path):
    (tmp_path / "mine.py").write_text("def make(): raise ValueError('\\x1b[2Jboom')")
    (tmp_path / "distcheck-results.json").write_text("earlier")
    done = distcheck("run", "ref.mirrored", "mine:make")
    refused(done, r"\x1b[2Jboom")
    assert done.out == ""
    assert (tmp_path / "distcheck-results.json").read_text() == "earlier"


@pytest.mark.tensorflow
def test_a_factory_may_use_its_siblings_and_its_package(pool, tmp_path):
    from distcheck.adapters.subjects.subject import resolve

    package = tmp_path / "my package" / "mine"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "sibling.py").write_text("DEVICE = '/cpu:0'")
    (package / "main.py").write_text(
        "import sibling\nfrom .sibling import DEVICE\nimport tensorflow as tf\n"
        "def make(): return tf.distribute.OneDeviceStrategy(DEVICE)"
    )
    assert pool.describe(resolve(f"{package}/main.py:make")).kind == "one_device"


def test_a_run_writes_what_is_asked_for_and_says_where(distcheck, tmp_path):
    done = distcheck("run", "ref.mirrored", *SMALL, "--junit", "j.xml", "--json", "r.json")
    assert done.code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["j.xml", "r.json"]
    assert str(tmp_path / "r.json") in done.out
    assert "\x1b" not in done.out
    assert len(ElementTree.parse(tmp_path / "j.xml").findall(".//testcase")) == 1
    assert distcheck("report", "r.json", "r.json", "--html", "r.html").code == 0
    assert "ref.mirrored" in (tmp_path / "r.html").read_text()


def test_the_result_file_has_the_documented_keys(distcheck):
    run = distcheck("run", "ref.mirrored", *SMALL).run
    assert run["format"] == 1
    assert "python" in run["environment"]
    assert run["results"] == [
        {
            "check": "run.args_list",
            "clause": "run.args_list",
            "subject": "ref.mirrored",
            "mode": "eager",
            "status": "pass",
            "seconds": run["results"][0]["seconds"],
        }
    ]


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 1, "results": [{"che', "truncated"),
        ("[1, 2]", "not a distcheck result file"),
        ('{"format": 1, "results": [{}]}', "results.0.check"),
        ('{"format": 99, "results": []}', "upgrade distcheck"),
    ],
)
def test_a_bad_result_file_is_named(distcheck, tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    refused(distcheck("report", "bad.json", "--html", "r.html"), "bad.json", cause)


@pytest.mark.thorough
def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [DISTCHECK, "run", "ref.mirrored", "-k", "scope."]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, stdout=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 65536):
                shown += chunk
        except OSError:
            pass
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode()


def test_list_gives_every_clause_with_its_source(distcheck):
    out = distcheck("list", "clauses").out
    clauses = list(dict.fromkeys(case.check.clause for case in offered(CATALOGUE)))
    assert [line for line in out.splitlines() if not line.startswith(" ")] == clauses
    assert out.count("Source: ") == len(clauses)
    assert "tf.central_storage" in distcheck("list").out
    assert "all_reduce.sum[dtype=float32]  eager function" in distcheck("list", "checks").out


def test_the_controller_imports_no_tensorflow(execute):
    code = (
        "import sys; from distcheck.conformance.cli import main\n"
        "assert main(['run', 'ref.mirrored', '-k', 'run.args_list']) == 0\n"
        "assert not {'tensorflow', 'ml_dtypes'} & set(sys.modules)"
    )
    assert execute(sys.executable, "-c", code).code == 0


@pytest.mark.thorough
def test_a_clause_is_not_taken_for_a_case(distcheck):
    done = distcheck("repro", "tf.mirrored", "reduce.mean_range")
    assert (done.code, "such as reduce.mean_range[beyond=count]" in done.err) == (2, True)


def test_help_imports_neither_tensorflow_nor_numpy(distcheck):
    done = distcheck("--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert done.code == 0
    assert "argparse" in imported
    assert not imported & {"tensorflow", "numpy"}


@pytest.mark.tensorflow
def test_a_failure_is_explained_and_can_be_recorded_as_known(distcheck, tmp_path):
    arguments = ("run", faulty("negative_axis_means_first"), "-k", "reduce.axis[", "--mode=eager")
    done = distcheck(*arguments, "--write-expect", "known.toml")
    assert done.code == 1
    for part in ("FAIL reduce.axis[", "Clause", "Replicas", "(the reference agrees)", "Got"):
        assert part in done.out
    assert "distcheck repro " in done.out
    assert done.err == ""
    done = distcheck(*arguments, "--expect", "known.toml")
    assert (done.code, done.statuses()) == (0, {"pass", "known"})


def test_a_stale_expectation_fails_the_run(distcheck, tmp_path):
    (tmp_path / "known.toml").write_text('[[known]]\ncases = ["run.args_list"]\nreason = "Old."')
    done = distcheck("run", "ref.mirrored", "-k", "run.", "--expect", "known.toml", "-x", "-j", 1)
    assert done.code == 1
    assert done.statuses("run.args_list") == {"unexpected-pass"}
    assert "Old." in done.out


@pytest.mark.thorough
def test_recording_again_drops_only_what_the_run_shows_to_be_stale(distcheck, tmp_path):
    (tmp_path / "known.toml").write_text(
        '[[known]]\ncases = ["run.args_list", "run.no_result", "run.args"]\nreason = "Old."\n'
        '[[known]]\ncases = "run.args_list"\nreason = "Elsewhere."\ntensorflow = "<2"'
    )
    selection = ("-k", "run.args", "--mode", "eager")
    distcheck("run", "ref.mirrored", *selection, "--write-expect", "known.toml")
    kept = [entry.cases for entry in expectations.read(tmp_path / "known.toml", CATALOGUE)]
    assert kept == [["run.no_result", "run.args"], ["run.args_list"]]
