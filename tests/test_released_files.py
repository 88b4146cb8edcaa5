"""Files from release 0.1.0 open whole. Never regenerate them: add a folder for a later release."""

import json

import pytest
from conftest import TESTS

from distcheck.conformance import configuration, expectations
from distcheck.conformance.user_files import read_toml
from distcheck.reports import files, html, junit

RELEASED = TESTS / "data" / "release-0.1.0"


def test_a_result_file_loses_nothing():
    run = files.read(RELEASED / "results.json")
    stored = json.loads((RELEASED / "results.json").read_text())
    assert run.model_dump(exclude_unset=True) == stored
    assert "<h1>Does not conform</h1>" in html.render([run])
    assert junit.render(run).count("<testcase ") == len(stored["results"])


def test_an_expectation_file_loses_nothing():
    entries = expectations.read(RELEASED / "known.toml")
    stored = read_toml(RELEASED / "known.toml")["known"]
    assert [entry.model_dump(exclude_unset=True) for entry in entries] == stored


@pytest.mark.tensorflow
def test_a_configuration_gives_the_same_subjects(monkeypatch):
    monkeypatch.chdir(RELEASED)
    mine, launched, served = map(configuration.resolve, ["mine", "launched", "served"])
    assert (mine.factory, mine.tasks()) == (f"{RELEASED.resolve() / 'mine.py'}:make", [])
    assert (launched.workers, launched.launcher, launched.rank) == (2, "env RANKS={n}", "MY_RANK")
    assert served.factory == "mine:make"
    assert served.servers() == [("ps", 0), ("ps", 1), ("ps", 2), ("worker", 0)]
