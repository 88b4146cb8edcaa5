"""The catalogue is complete, every check can fail, and the docs say what the code does."""

import json
import re
import sys

import pytest
from cluster_faults import SERVED_FAULTS
from helpers import CATALOGUE, FAULTS, ROOT
from keras_faults import CASES

from distcheck.conformance.config.toml_files import read_toml
from distcheck.conformance.suite.cases import _covering

WALK = """
import inspect, json, tensorflow as tf

def walk(module, prefix):
    for name, member in vars(module).items():
        if name.startswith("_"):
            continue
        if inspect.ismodule(member):
            yield from walk(member, f"{prefix}{name}.")
            continue
        yield prefix + name
        if inspect.isclass(member) and not issubclass(member, tuple):
            public = [base for base in (tf.distribute.Strategy, tf.distribute.CrossDeviceOps)
                      if issubclass(member, base) and member is not base]
            for method in dir(member):
                own = not any(hasattr(base, method) for base in public)
                if own and not method.startswith("_") and not method.isupper():
                    yield f"{prefix}{name}.{method}"

print(json.dumps(sorted(walk(tf.distribute, ""))))
"""


def table(page, heading):
    """The names in backticks in the first two columns of the table under a heading."""
    text = (ROOT / "docs" / page).read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:3] for line in text.splitlines() if line.startswith("| `")]
    assert rows
    return [[re.findall("`([^`]+)`", cell) for cell in row] for row in rows]


@pytest.mark.tensorflow
def test_every_public_symbol_has_a_clause_or_a_reason(execute):
    symbols = json.loads(execute(sys.executable, "-c", WALK).out)
    assert "Strategy.reduce" in symbols
    sources = {
        source.removeprefix("tf.distribute.")
        for check in CATALOGUE.checks.values()
        for source in check.source.names
    }
    explained = [
        name for names, _ in table("coverage.md", "Symbols with no clause") for name in names
    ]
    missing = [
        symbol
        for symbol in symbols
        if not any(f"{source}.".startswith(f"{symbol}.") for source in sources)
        and not any(f"{symbol}.".startswith(f"{name}.") for name in explained)
    ]
    assert missing == []


def test_the_checks_named_for_upstream_helpers_exist():
    rows = table("coverage.md", "TensorFlow's strategy test library")
    assert all(clauses for _, clauses in rows)
    assert {clause for _, clauses in rows for clause in clauses} <= CATALOGUE.checks.keys()


def test_every_check_has_a_fault_that_it_catches():
    written = [read_toml(path) for path in (ROOT / "tools" / "written_faults").iterdir()]
    shown = {
        *read_toml(ROOT / "tools" / "witnesses.toml"),
        *(clause for faults in written for fault in faults.values() for clause in fault["shows"]),
        *FAULTS.values(),
        *SERVED_FAULTS,
        *(case.partition("[")[0] for case in CASES),
    }
    assert shown == CATALOGUE.checks.keys(), "each check needs a witness: see CONTRIBUTING.md"


@pytest.mark.thorough
def test_the_witnesses_of_one_area_hold(execute):
    """`tox -e witnesses` replays them all."""
    done = execute(sys.executable, ROOT / "tools" / "witnesses.py", "-k", "merge_call.")
    assert done.code == 0, done.out + done.err
    assert re.fullmatch(r"([1-9]\d*) of \1 witnesses hold\n", done.out)


def test_every_clause_is_a_sentence_with_a_source_and_a_basis():
    for check in CATALOGUE.checks.values():
        assert check.text.endswith("."), check.clause
        assert check.source.names, check.clause
        assert check.source.basis, check.clause


def test_no_case_is_there_twice():
    assert len({(case.id, case.mode) for case in CATALOGUE.cases}) == len(CATALOGUE.cases)


def test_parameters_are_combined_pairwise():
    parameters = {"a": range(4), "b": range(3), "c": range(3), "d": range(2)}
    rows = _covering(parameters, 2)
    assert len(rows) < 18
    for x in parameters:
        for y in parameters.keys() - {x}:
            assert len({(r[x], r[y]) for r in rows}) == len(parameters[x]) * len(parameters[y])
