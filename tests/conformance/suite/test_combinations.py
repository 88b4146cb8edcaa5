"""Any combination of a check's parameters is a case, also one that a default run leaves out."""

import json

import pytest
from helpers import CATALOGUE, PYTEST, refused

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.suite.selection import select

CHECKS = '''
from distcheck.conformance import check

@check("mine.sum", modes=["eager", "function"], a=[0, 1], b=[0, 1], c=C_VALUES)
def total(t, a, b, c):
    """Only one combination is wrong."""
    t.expect((a, b, c) == (1, 0, 1), False)
'''
WRONG = "mine.sum[a=1,b=0,c=1]"
"""A default case while `c` has two values, and no longer once it has gained a third."""
BEFORE, AFTER = [0, 1], [2, 0, 1]
RUN = ("run", "ref.mirrored", "--checks", "mine.py")
EXPECTATION = f'[[known]]\ncases = "{WRONG}"\nreason = "Why."\n'


def write_checks(folder, c_values, text=CHECKS):
    (folder / "mine.py").write_text(text.replace("C_VALUES", str(c_values)))


def statuses(run):
    return {(result["check"], result["mode"]): result["status"] for result in run["results"]}


def in_both_modes(status):
    return {(WRONG, "eager"): status, (WRONG, "function"): status}


@pytest.fixture
def catalogue(tmp_path):
    write_checks(tmp_path, AFTER)
    return Configuration.read([tmp_path / "mine.py"]).catalogue


def test_a_check_has_every_combination_in_every_mode(catalogue):
    check = catalogue.checks["mine.sum"]
    assert len({(case.id, case.mode) for case in check.all_cases}) == 2 * 2 * 3 * 2
    assert [case for case in check.all_cases if case.is_default] == check.cases
    assert WRONG not in {case.id for case in check.cases}


def test_every_case_of_the_suite_is_found_by_its_id():
    for case in CATALOGUE.all_cases[::7]:
        found = CATALOGUE.find(case.id)
        assert case in found
        assert tuple(other.mode for other in found) == case.check.modes


@pytest.mark.parametrize(
    "expression",
    [
        WRONG,
        "Mine.Sum[c=1, a=1, b=0]",
        "mine.sum and a=1 and b=0 and c=1",
        f"({WRONG} or no_such_word)",
    ],
)
def test_an_expression_that_names_a_combination_chooses_it(catalogue, expression):
    assert select(catalogue, expression) == catalogue.find(WRONG)
    assert [case.mode for case in select(catalogue, expression, ["function"])] == ["function"]


@pytest.mark.parametrize("expression", ["mine.sum", "mine.sum[a=1", f"mine and not {WRONG}"])
def test_any_other_expression_chooses_among_the_default_cases(catalogue, expression):
    assert set(select(catalogue, expression)) <= set(catalogue.cases)


@pytest.mark.parametrize("mistaken", ["mine.sum[a=1,b=1,c=7]", "mine.sum[a=1,b=1,d=0]"])
def test_an_unknown_name_or_value_is_an_error(catalogue, tmp_path, mistaken):
    hint = r"Did you mean mine\.sum\[a=1,b=1,c=\d\]\?"
    with pytest.raises(CannotRun, match=f"no case matches .*{hint}"):
        select(catalogue, mistaken)
    with pytest.raises(CannotRun, match=f"unknown case .*{hint}"):
        catalogue.find(mistaken)
    (tmp_path / "k.toml").write_text(EXPECTATION.replace(WRONG, mistaken))
    with pytest.raises(CannotRun, match=f"there is no case .*{hint}"):
        Configuration.read([tmp_path / "mine.py"], [tmp_path / "k.toml"])


def test_what_was_stored_still_works_after_a_parameter_gains_a_value(distcheck, tmp_path):
    write_checks(tmp_path, BEFORE)
    done = distcheck(*RUN, "-k", "mine", "--write-expect", "k.toml")
    assert statuses(done.run)[WRONG, "eager"] == "fail"
    recorded = (tmp_path / "k.toml").read_text()

    write_checks(tmp_path, AFTER)
    done = distcheck(*RUN, "-k", "mine", "--write-expect", "k.toml")
    assert (done.code, done.statuses()) == (0, {"pass"})
    assert (tmp_path / "k.toml").read_text() == recorded
    done = distcheck(*RUN, "-k", WRONG, "--mode", "eager", "--expect", "k.toml")
    assert (done.code, statuses(done.run)) == (0, {(WRONG, "eager"): "known"})

    repro = ("repro", "tf.mirrored", WRONG, "--checks", "mine.py", "--mode")
    assert "total(t, a=1, b=0, c=1)" in distcheck(*repro, "function").out
    refused(distcheck(*repro, "xla"), "has no mode xla, only eager, function")


def test_an_expectation_is_stale_only_once_its_combination_has_passed(distcheck, tmp_path):
    write_checks(tmp_path, AFTER, CHECKS.replace("(1, 0, 1)", "None"))
    (tmp_path / "k.toml").write_text(EXPECTATION)
    assert distcheck(*RUN, "-k", "mine", "--write-expect", "k.toml").code == 0
    assert WRONG in (tmp_path / "k.toml").read_text()
    done = distcheck(*RUN, "-k", WRONG, "--write-expect", "k.toml")
    assert statuses(done.run) == in_both_modes("unexpected-pass")
    assert WRONG not in (tmp_path / "k.toml").read_text()


def test_a_clauses_expectation_stays_while_a_named_combination_fails(distcheck, tmp_path):
    write_checks(tmp_path, AFTER)
    (tmp_path / "k.toml").write_text(EXPECTATION.replace(WRONG, "mine.sum"))
    done = distcheck(*RUN, "-k", f"mine or {WRONG}", "--write-expect", "k.toml")
    assert done.statuses() == {"known", "unexpected-pass"}
    assert "mine.sum" in (tmp_path / "k.toml").read_text()
    distcheck(*RUN, "-k", "mine", "--write-expect", "k.toml")
    assert "mine.sum" not in (tmp_path / "k.toml").read_text()


@pytest.mark.parametrize("processes", [0, 1])
def test_pytest_takes_a_full_id(execute, tmp_path, processes):
    write_checks(tmp_path, AFTER)
    (tmp_path / "k.toml").write_text(EXPECTATION)
    options = ("--distcheck-checks=mine.py", "--distcheck-expect=k.toml", "--distcheck-json=r.json")
    done = execute(*PYTEST, "--distcheck", "ref.mirrored", *options, "-k", WRONG, "-n", processes)
    assert done.code == 0, done.out + done.err
    assert statuses(json.loads((tmp_path / "r.json").read_text())) == in_both_modes("known")
