"""The commands and examples in the docs work as they are printed."""

import configparser
import importlib.util
import os
import re
import runpy
import shlex
import sys
from itertools import takewhile
from pathlib import Path

import pytest
from helpers import CATALOGUE, ROOT, examined, named

from distcheck.conformance import cli
from distcheck.conformance.config import expectations
from distcheck.conformance.config.toml_files import read_toml

EXAMPLES = ROOT / "examples"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *EXAMPLES.rglob("README.md")]
STRATEGIES, CONFIGURATION, UPGRADING, ARCHITECTURE = (
    ROOT / "docs" / f"{name}.md"
    for name in ("strategies", "configuration", "upgrading", "architecture")
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    found = [shlex.split(line.partition(" > ")[0], comments=True) for line in lines]
    return [words for words in found if words[:1] in (["distcheck"], ["pytest"])]


def save_files(page, folder):
    """Saves each block that begins with the name of its file."""
    for block in blocks(page, "(?:python|toml)"):
        if named := re.match(r"# (\w+\.\w+)\n", block):
            (folder / named[1]).write_text(block)


def narrowed(words):
    """A whole run takes a minute, and other tests make several."""
    whole = words[1] in ("run", "--distcheck") and "-k" not in words
    program = str(Path(sys.executable).with_name(words[0]))
    return [program, *words[1:], *(["-k", "run.args_list"] if whole else [])]


def assert_green(run):
    assert {result.status for result in run.results} - {"unsupported"} == {"pass", "known"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_lead_to_their_heading(page):
    for words in commands(page):
        if words[0] == "distcheck":
            ours = takewhile("--".__ne__, words[1:])  # The rest is for the user's script.
            assert cli.parse(list(ours)).command == words[1]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.tensorflow
def test_testing_your_strategy(execute, tmp_path):
    save_files(STRATEGIES, tmp_path)
    for words in commands(STRATEGIES):
        done = execute(*narrowed(words))
        assert done.code == 0, done.out + done.err
    assert done.out.count(" passed") == 1
    assert expectations.read(tmp_path / "by_hand.toml", CATALOGUE)
    done = execute(sys.executable, "mine_test.py", "MyStrategyTest.test_run_args_list_eager")
    assert (done.code, "Ran 1 test" in done.err) == (0, True)


@pytest.mark.tensorflow
def test_the_configuration(pool, tmp_path, monkeypatch):
    save_files(STRATEGIES, tmp_path)
    save_files(CONFIGURATION, tmp_path)
    monkeypatch.chdir(tmp_path)
    subject = named(commands(CONFIGURATION)[0][2])
    assert_green(
        examined(pool, subject, "mine. or on_write.none or mean_range", ["eager"], blocking=False)
    )


def test_upgrading(execute, tmp_path):
    suite = [words for words in commands(UPGRADING) if "--against" not in words]
    for words in suite:  # The reference stands in, as nothing is upgraded here.
        done = execute(*narrowed([word.replace("tf.", "ref.") for word in words]))
        assert done.code == 0, done.out + done.err
    assert "ref.mirrored #2" in (tmp_path / "upgrade.html").read_text()


def test_the_reference_example():
    example = blocks(ARCHITECTURE, "python")[0]
    assert "assert " in example
    exec(example, {})


@pytest.mark.tensorflow
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("folder", "subject", "selection"),
    [
        ("dtensor", "dtensor", ""),
        ("sonnet", "replicator", "on_write.mean or scatter.repeated_rows or all_reduce.sum"),
    ],
)
def test_an_example_is_green(pool, monkeypatch, folder, subject, selection):
    if folder == "sonnet" and not importlib.util.find_spec("sonnet"):
        pytest.skip("dm-sonnet is not installed")
    monkeypatch.chdir(EXAMPLES / folder)
    # Without blocking, prerequisites do not run. `tox -m examples` runs everything.
    assert_green(examined(pool, named(subject), selection, ["eager"], blocking=False))


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_the_example_package_through_its_entry_point(distcheck, tmp_path):
    """`tox -e wide-strategy` really installs it, and runs every case."""
    package, record = EXAMPLES / "wide-strategy", tmp_path / "site" / "wide_strategy-1.dist-info"
    points = read_toml(package / "pyproject.toml")["project"]["entry-points"]["distcheck.subjects"]
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: wide-strategy\nVersion: 1")
    (record / "entry_points.txt").write_text(f"[distcheck.subjects]\nwide = {points['wide']}")
    path = os.pathsep.join([str(record.parent), str(package), *sys.path[1:]])
    done = distcheck(
        *("run", "wide", "tf.mirrored.reduction_to_one_device", "--replicas", 3, "--mode", "eager"),
        *("--checks", package / "checks.py", "-k", "wide. or all_reduce.mean_range"),
        env={**os.environ, "PYTHONPATH": path},
    )
    by_subject = {(r["subject"], r["clause"], r["status"]): r for r in done.run["results"]}
    assert "narrowed again" in by_subject["wide", "all_reduce.mean_range", "known"]["reason"]
    assert {key for key in by_subject if key[1] == "wide.rounds_once"} == {
        ("wide", "wide.rounds_once", "pass"),
        ("tf.mirrored.reduction_to_one_device", "wide.rounds_once", "fail"),
    }


def tox_labels():
    """The set of environments that each label of tox.ini stands for."""
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini")
    lists = dict(line.split(" = ") for line in tox["tox"]["labels"].strip().splitlines())
    return {label: set(names.split(", ")) for label, names in lists.items()}


def test_the_workflow_runs_every_environment_that_tests():
    workflow = (ROOT / ".github" / "workflows" / "matrix.yml").read_text()
    run = set(",".join(re.findall(r'{ env: "?([\w,-]+)"?, python', workflow)).split(","))
    sections = re.findall(r"^\[testenv:([\w-]+)\]", (ROOT / "tox.ini").read_text(), re.MULTILINE)
    known = set(sections).union(*tox_labels().values())
    # `report` has a job of its own, and two larger environments cover `tf215` and `tfnew`.
    assert known - run == {"docs", "report", "tf215", "tfnew"}


def test_the_page_for_contributors_names_the_whole_matrix():
    section = (ROOT / "CONTRIBUTING.md").read_text().partition("## The matrix")[2]
    rows = re.findall(r"^\| `([\w-]+)` \|", section.partition("\n## ")[0], re.MULTILINE)
    assert set(rows) == tox_labels()["matrix"]


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "tools" / "write_docs.py"))["pages"]().items():
        assert path.read_text() == text, "run `tox -e docs`"


def test_the_readme_counts_the_deviations_that_break_documentation():
    tool = runpy.run_path(str(ROOT / "tools" / "write_docs.py"))
    counts = len(tool["with_basis"]("documented")), len(tool["shipped"]())
    assert "{} of the {} [known deviations]".format(*counts) in (ROOT / "README.md").read_text()


def test_ci_runs_the_readmes_test_command_and_then_the_samples():
    *_, command, last = (ROOT / ".ci" / "run").read_text().splitlines()
    assert last == "tox -e samples"
    assert f"\n{command}\n" in (ROOT / "README.md").read_text()
