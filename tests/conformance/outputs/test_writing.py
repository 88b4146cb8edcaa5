"""Outputs that cannot be written, must not be, or have something in them already."""

import json
import os
import shlex
import shutil
import stat

import pytest
from helpers import DISTCHECK, PYTEST, ROOT, TESTS, refused

RUN = (DISTCHECK, "run", "ref.mirrored", "-k", "run.args_list")
PLUGIN = (*PYTEST, "--distcheck", "ref.mirrored", "-k", "run.args_list")
RESULTS = TESTS / "data" / "release-3ca5bda" / "results.json"
STALE = '[[known]]\ncases = "run.args_list"\nreason = "Old."'
CHECK = "from distcheck.conformance import check\n@check('mine.one')\ndef one(t): t.expect(1, 1)"

needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")


@pytest.fixture
def shell(execute):
    """Runs a command with redirections after it, and gives the command's own exit code."""
    return lambda command, rest: execute(
        "bash", "-c", f"{shlex.join(map(str, command))} {rest}; exit ${{PIPESTATUS[0]}}"
    )


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize("rest", ["| head -1", "| true", "2>&1 | true", "2>&- <&- >/dev/null"])
@pytest.mark.parametrize(("known", "code"), [("", 0), (STALE, 1)], ids=["conforms", "does not"])
def test_a_reader_that_leaves_changes_no_file_or_verdict(shell, tmp_path, rest, known, code):
    (tmp_path / "k.toml").write_text(known)
    done = shell([*RUN, "--expect", "k.toml"], rest)
    assert (done.code, done.err, done.run["complete"]) == (code, "", True)
    assert (tmp_path / "distcheck-report.html").exists()


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_nor_does_it_for_equiv(shell, tmp_path):
    program = f"{ROOT}/examples/training/custom_loop.py:fixed"
    done = shell([DISTCHECK, "equiv", program, "--steps", 1, "--json", "e.json"], "| true")
    assert (done.code, "distcheck:" in done.err) == (0, False)
    assert json.loads((tmp_path / "e.json").read_text())["verdict"] == "equivalent"


@pytest.mark.thorough_after(1)
@needs_dev_full
@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ([*RUN, "--json", "/dev/full", "--html", "r.html"], "Conforms."),
        ([*PLUGIN, "--distcheck-json=/dev/full", "--distcheck-html=r.html"], "1 passed"),
        ([DISTCHECK, "report", RESULTS, "--markdown", "/dev/full", "--html", "r.html"], "r.html"),
    ],
    ids=["run", "pytest", "report"],
)
def test_an_output_that_fails_takes_no_other_with_it(execute, tmp_path, command, verdict):
    done = execute(*command)
    assert (done.code, verdict in done.out) == (2, True)
    assert "cannot write /dev/full: No space left" in done.out + done.err
    assert "<h1>" in (tmp_path / "r.html").read_text()


@pytest.mark.thorough_after(1)
@needs_dev_full
@pytest.mark.parametrize(("rest", "cause"), [(">/dev/full", "No space left"), (">&-", "closed")])
@pytest.mark.parametrize(
    "words",
    [RUN[1:], ["list"], ["schema"], ["--help"], ["diff", RESULTS, RESULTS]],
    ids=lambda words: words[0],
)
def test_a_standard_output_that_fails_is_named(shell, words, rest, cause):
    refused(shell([DISTCHECK, *words], rest), "cannot write the standard output", cause)


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("path", "cause"),
    [("locked/r.json", "Permission denied"), ("n" * 300, "too long"), ("loop", "symbolic links")],
    ids=["mode 000", "long name", "loop"],
)
@pytest.mark.parametrize(
    "command",
    [(*RUN, "--json"), (*RUN, "--write-expect"), (*RUN, "--expect"), (*PLUGIN, "--distcheck-html")],
    ids=lambda command: command[-1],
)
def test_a_path_that_cannot_be_used_is_named(execute, tmp_path, command, path, cause):
    (tmp_path / "locked").mkdir(mode=0)
    (tmp_path / "loop").symlink_to("loop")
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root may enter any folder, and setpriv is not installed")
        command = ("setpriv", "--bounding-set=-dac_override,-dac_read_search", *command)
    done = execute(*command, path)
    refused(done, path, cause)
    assert done.out == ""


@pytest.mark.thorough_after(2)
@pytest.mark.parametrize(
    "command",
    [
        (*RUN, "--checks", "c.py", "--json", "c.py"),
        (*RUN, "--checks", "c.py", "--html", "link"),
        (*RUN, "--json", "c.py"),
        (*RUN, "--expect", "k.toml", "--junit", "./k.toml"),
        (*RUN, "--markdown", "pyproject.toml"),
        (*RUN, "--json", "of_the_project.toml"),
        (*PLUGIN, "--distcheck-expect=k.toml", "--distcheck-json=k.toml"),
        (DISTCHECK, "report", "r.json", "--html", "hard_link"),
        (DISTCHECK, "bench", "--json", "c.py"),
        pytest.param(
            (DISTCHECK, "equiv", "c.py", "--json", "r.json", "--", "--data=r.json"),
            marks=pytest.mark.tensorflow,
        ),
    ],
    ids=range(10),
)
def test_an_input_is_never_overwritten(execute, tmp_path, command):
    texts = {"c.py": CHECK, "k.toml": STALE, "of_the_project.toml": "", "r.json": "{}"}
    texts["pyproject.toml"] = '[tool.distcheck]\nexpect = "of_the_project.toml"'
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link").symlink_to("c.py")
    (tmp_path / "hard_link").hardlink_to(tmp_path / "r.json")
    refused(execute(*command), "would be overwritten")
    assert {name: (tmp_path / name).read_text() for name in texts} == texts


def test_an_existing_output_keeps_its_mode_and_a_link_its_target(execute, tmp_path):
    (tmp_path / "r.json").touch(0o600)
    (tmp_path / "link.html").symlink_to("n" * 250)
    assert execute(*RUN, "--json", "r.json", "--html", "link.html").code == 0
    assert stat.S_IMODE((tmp_path / "r.json").stat().st_mode) == 0o600
    assert json.loads((tmp_path / "r.json").read_text())["complete"]
    assert "<h1>" in (tmp_path / ("n" * 250)).read_text()
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(("path", "rest"), [("/dev/stdout", ">> log"), ("/dev/fd/3", "3>> log")])
def test_a_log_behind_a_stream_is_added_to(shell, tmp_path, path, rest):
    (tmp_path / "log").write_text("earlier\n")
    done = shell([*RUN, "--markdown", path], rest)
    log = (tmp_path / "log").read_text()
    assert (done.code, log.startswith("earlier\n"), log.count("## distcheck")) == (0, True, 1)
    assert "\nConforms.\n" in log + done.out
