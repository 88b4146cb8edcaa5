"""The files that users stored with a release still open whole, and still mean the same.

Each folder `data/release-COMMIT` was made with that commit. Never regenerate one: add another.
"""

import json
import sys

import pytest
from helpers import TESTS, named

from distcheck.adapters.subjects.subject import EVERYWHERE
from distcheck.conformance.config import expectations
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.config.toml_files import read_toml
from distcheck.reports.equiv import page as equiv_html
from distcheck.reports.equiv.model import Equivalence
from distcheck.reports.suite import files, junit
from distcheck.reports.suite import page as html

RELEASES = [TESTS / "data" / f"release-{commit}" for commit in ("b221441", "3ca5bda", "a4289eb")]
FIRST, SECOND, THIRD = RELEASES
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def catalogue_of(release):
    return Configuration.read(release.glob("my_checks.py")).catalogue


def test_the_plugin_can_be_named_by_its_module(execute, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = ("-p", "distcheck.conformance.plugin", "--distcheck", "ref.mirrored")
    assert (
        "1 passed" in execute(sys.executable, "-m", "pytest", *options, "-k", "run.args_list").out
    )


@each_release
def test_a_result_file_loses_nothing(release):
    run = files.read(release / "results.json")
    stored = json.loads((release / "results.json").read_text())
    assert run.model_dump(exclude_unset=True) == stored
    assert "<h1>Does not conform</h1>" in html.render([run])
    assert junit.render(run).count("<testcase ") == len(stored["results"])


@each_release
def test_an_expectation_file_loses_nothing(release):
    entries = expectations.read(release / "known.toml", catalogue_of(release))
    stored = read_toml(release / "known.toml")["known"]
    assert [entry.model_dump(exclude_unset=True) for entry in entries] == stored


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        (SECOND / "equiv.json", ["Training differs on 2 replicas"]),
        (
            THIRD / "equiv.json",
            [
                "Training differs on 2 replicas",
                "With synchronized=True on both sides, this is gone.",
                "Not checked: the training at",
            ],
        ),
        (THIRD / "equiv-unknown.json", ["it raises RuntimeError: the data is not ready"]),
    ],
    ids=["3ca5bda", "a4289eb", "a4289eb-unknown"],
)
def test_equivs_file_loses_nothing(path, shown):
    stored = json.loads(path.read_text())
    report = Equivalence.model_validate(stored)
    assert report.model_dump(mode="json", exclude_unset=True) == stored
    page = equiv_html.render(report)
    assert [text for text in shown if text not in page] == []


def test_a_configuration_with_several_hosts_gives_the_same_subject(monkeypatch):
    monkeypatch.chdir(THIRD)
    hosts = Configuration.read().declaration("hosts")
    assert (hosts.workers, hosts.launcher, hosts.rank) == (3, "env RANKS={n}", "MY_RANK")
    assert hosts.listen == EVERYWHERE


@pytest.mark.tensorflow
def test_a_configuration_gives_the_same_subjects(monkeypatch):
    monkeypatch.chdir(FIRST)
    mine, launched, served = map(named, ["mine", "launched", "served"])
    assert (str(mine.factory), mine.tasks()) == (f"{FIRST.resolve() / 'mine.py'}:make", [])
    assert (launched.workers, launched.launcher, launched.rank) == (2, "env RANKS={n}", "MY_RANK")
    assert str(served.factory) == "mine:make"
    assert served.servers() == [("ps", 0), ("ps", 1), ("ps", 2), ("worker", 0)]


@pytest.mark.tensorflow
@pytest.mark.parametrize("release", [SECOND, THIRD], ids=lambda path: path.name)
def test_a_whole_project_gets_the_same_statuses(distcheck, tmp_path, release):
    """Except that `known.toml` was recorded after `results.json`, and covers its failures."""
    stored = json.loads((release / "results.json").read_text())["results"]
    selection = " or ".join({f"({r['check']} and {r['mode']} and not all_)" for r in stored})
    modes = [f"--mode={mode}" for mode in {r["mode"] for r in stored}]
    out = tmp_path / "distcheck-results.json"
    done = distcheck("run", "mine", "-k", selection, *modes, "--json", out, cwd=release)
    assert done.code == 0, done.out + done.err
    then = {(r["check"], r["mode"]): r["status"].replace("fail", "known") for r in stored}
    assert (
        then.items() <= {(r["check"], r["mode"]): r["status"] for r in done.run["results"]}.items()
    )
