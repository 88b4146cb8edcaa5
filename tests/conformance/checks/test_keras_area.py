"""The Keras area runs only when asked for, notices faults, and excuses none but Keras's own."""

import sys

import pytest
from helpers import CATALOGUE, SUPPORT
from keras_faults import CASES

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.capabilities import KERAS_FIT, Traits, lacks
from distcheck.adapters.subjects.subject import resolve
from distcheck.conformance import DistributionTestBase
from distcheck.conformance.config import deviations, expectations
from distcheck.conformance.runner.judge import judge
from distcheck.conformance.runner.known import KnownFailures
from distcheck.conformance.suite.selection import select

AREA = [case for case in CATALOGUE.cases if case.id.startswith("keras.")]


def subject(name):
    return resolve(f"{SUPPORT / 'keras_faults.py'}:{name}")


@pytest.mark.parametrize("expression", ["", "loss", "not gather", "eager", "not keras"])
def test_a_selection_that_does_not_ask_for_the_area_has_none_of_it(expression):
    assert not set(select(CATALOGUE, expression)) & set(AREA)


def test_naming_the_area_or_asking_for_everything_selects_it():
    assert select(CATALOGUE, "Keras") == AREA
    assert {case.check.clause for case in select(CATALOGUE, "keras and clip")} == {"keras.clipping"}
    assert select(CATALOGUE, areas=["all"]) == CATALOGUE.cases


def test_a_word_that_only_the_area_has_leads_to_it():
    with pytest.raises(CannotRun, match="Add --area keras"):
        select(CATALOGUE, "dropout")


@pytest.mark.thorough
def test_pytest_collects_the_area_when_it_is_named(execute):
    options = ("-q", "-p", "no:cacheprovider", "--collect-only", "-k", "keras.")
    done = execute(sys.executable, "-m", "pytest", "--distcheck", "ref.mirrored", *options)
    assert done.out.count("ref.mirrored::keras.") == len(AREA)


@pytest.mark.parametrize("keras", [False, True])
def test_the_base_class_has_the_area_on_request(keras):
    tests = type("Tests", (DistributionTestBase,), {"factory": "ref.mirrored", "keras": keras})
    assert hasattr(tests, "test_keras_fit_eager") == keras


@pytest.mark.parametrize(
    ("workers", "keras", "lacking"),
    [
        (1, (3, 16), set()),
        (2, (3, 16), {"keras_fit"}),
        (1, (3, 6), {"keras_weighted_mean"}),
        (2, (2, 15), {"keras_accumulation", "keras_weighted_mean"}),
    ],
)
def test_what_a_keras_cannot_do_is_declared(workers, keras, lacking):
    traits = Traits("multi_worker", 2, workers, True, False, True, False, keras)
    assert {lack.capability for lack in lacks(traits) if "keras" in lack.capability} == lacking
    assert KERAS_FIT not in CATALOGUE.checks["keras.fit"].needs


def test_each_fault_of_keras_names_its_versions_and_its_outcome():
    entries = [e for e in deviations.shipped() if e.cases[0].startswith("keras.")]
    assert [e.cases for e in entries if not (e.keras and e.outcomes)] == [["keras.*"]]


def test_an_expectation_can_name_a_whole_area():
    entry = expectations.Expectation(cases=["keras.*"], reason="Not yet.")
    assert entry.covered(CATALOGUE) == AREA
    mistyped = expectations.Expectation(cases=["kerass.*"], reason="Not yet.")
    with pytest.raises(CannotRun, match="there is no case kerass"):
        expectations.require_real_cases([mistyped], CATALOGUE, "known.toml")


def verdicts(pool, name, case_ids):
    """Runs these cases alone: their prerequisites would notice most of the faults first."""
    tested = subject(name)
    about = pool.describe(tested)
    known = KnownFailures([], tested.name, about, CATALOGUE)
    found = {}
    for case in (CATALOGUE.find(case_id)[0] for case_id in case_ids):
        result = judge(case, name, pool.attempt(tested, case, timeout=120))
        found[case.id] = known.apply(case, result)
    pool.end_groups(tested)
    return found


@pytest.mark.tensorflow
@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.thorough] * (list(CASES.values()).count(name) > 5))
        for name in dict.fromkeys(CASES.values())
    ],
)
def test_a_fault_gives_wrong_values_that_no_deviation_excuses(pool, name):
    found = verdicts(pool, name, [case for case, fault in CASES.items() if fault == name])
    assert [r.check for r in found.values() if r.status != "fail" or not r.differences] == []


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_a_correct_subclass_passes_those_cases_or_inherits_their_deviations(pool):
    found = verdicts(pool, "correct_subclass", CASES)
    assert {r.check: r.outcome for r in found.values() if r.status not in ("pass", "known")} == {}
    assert found["keras.fit"].status == "pass"
    assert "the replicas' mean losses" in found["keras.uneven_batch[last=uneven]"].reason
