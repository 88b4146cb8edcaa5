"""Hangs, crashes, interruptions and leaked state, with real processes."""

import os

import pytest
from helpers import CATALOGUE, DISTCHECK, examined, examining, faulty, saved, survivors, wait_until

from distcheck.adapters.subjects.subject import resolve
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.runner.examination import OWN_ERROR
from distcheck.conformance.runner.schedule import broad_first
from distcheck.conformance.suite.cases import Case, Check

pytestmark = pytest.mark.tensorflow

GATHER_AND_MORE = "gather.order and not all_gather or gather.tensor or loss.regularization"


def statuses(run, clause):
    return {result.status for result in run.results if result.clause == clause}


def test_a_hang_gives_timeout_with_stacks_and_the_rest_runs(pool):
    run = examined(pool, resolve(faulty("gather_hangs")), GATHER_AND_MORE, timeout=4)
    assert not run.conforms
    (hung,) = [result for result in run.results if result.status == "timeout"]
    assert "in gather_hangs" in hung.stacks
    assert statuses(run, "gather.order") == {"timeout", "blocked"}
    assert statuses(run, "gather.tensor") == {"blocked"}
    assert statuses(run, "loss.regularization") == {"pass"}


def test_a_dead_worker_gives_crash_and_the_rest_runs(distcheck):
    done = distcheck("run", faulty("gather_kills"), "-k", GATHER_AND_MORE)
    assert done.code == 1
    assert done.statuses("gather.order") == {"crash"}
    assert done.statuses("loss.regularization") == {"pass"}
    assert "SIGABRT" in done.out
    assert "in gather_kills" in done.out


def test_a_broken_prerequisite_is_reported_although_it_was_not_selected(pool):
    run = examined(pool, resolve(faulty("every_id_is_zero")), "all_gather.axis")
    assert not run.conforms
    assert statuses(run, "all_gather.axis") == {"blocked"}
    assert statuses(run, "run.replica_id") == {"fail"}


@pytest.mark.thorough
def test_in_haste_a_failure_is_still_blamed_on_its_prerequisite(pool):
    run = examined(pool, resolve(faulty("every_id_is_zero")), "all_gather.axis", hasty=True)
    assert "fail" not in statuses(run, "all_gather.axis")
    assert statuses(run, "run.replica_id") == {"fail"}


def test_the_broad_order_begins_with_one_case_of_every_clause():
    ordered = broad_first(CATALOGUE.cases)
    assert set(ordered) == set(CATALOGUE.cases)
    assert {case.check.clause for case in ordered[: len(CATALOGUE.checks)]} == {*CATALOGUE.checks}


def test_a_value_of_the_wrong_kind_is_reported_in_words(pool):
    subject = resolve(faulty("variables_are_tensors"))
    run = examined(pool, subject, "on_write.cross_replica", ["eager"], blocking=False)
    assert "expected a variable, got a dense tensor" in {str(r.raised) for r in run.results}


def test_a_failure_that_needs_earlier_cases_is_blamed_on_the_state(pool):
    selection = "reduce.sum[ and not all_ or state.independent"
    run = examined(pool, resolve(faulty("reduce_remembers_integers")), selection, ["eager"])
    assert statuses(run, "reduce.sum") == {"pass"}
    assert statuses(run, "state.independent") == {"fail"}


def test_workers_that_hang_do_not_outlive_a_killed_controller(launch, tmp_path):
    options = ("--timeout", 600, "--json", "r.json", "-k", "run.args_list or gather.order")
    controller = launch(DISTCHECK, "run", faulty("gather_hangs"), *options)
    family = wait_until(lambda: saved(tmp_path / "r.json"), controller)
    controller.kill()
    assert len(family) >= 3
    assert survivors(family) == []
    assert list((tmp_path / "t").iterdir()) == []


@pytest.mark.thorough
def test_workers_can_be_spawned_instead_of_forked(distcheck):
    environment = {**os.environ, "DISTCHECK_SPAWN": "1"}
    done = distcheck("run", "tf.mirrored", "-k", "run.args_list", "-j", 1, env=environment)
    assert (done.code, done.statuses()) == (0, {"pass"})


def test_a_twin_that_misses_the_stated_value_blames_no_subject(pool, tmp_path, monkeypatch):
    # The check stands for one of ours. An author's own has no twin.
    monkeypatch.setattr(Check, "users_file", "")
    path = tmp_path / "mistaken.py"
    path.write_text("def claim(t):\n    t.expect(t.replicas, -1)\n")
    check = Check(
        "run.result", "A mistaken claim.", "", Address(str(path), "claim"), modes=("eager",)
    )
    examination = examining(pool, resolve("tf.one_device"), blocking=False)
    result = examination.result(Case(check, {}, "eager"))
    assert (result.status, result.blocked_by) == ("blocked", OWN_ERROR)


def test_an_inherited_expectation_does_not_hide_another_fault(pool):
    (case,) = CATALOGUE.find("on_write.slice")
    verdicts = [
        examining(pool, resolve(faulty(name)), blocking=False).result(case)
        for name in ("gather_hangs", "slices_are_of_the_first_copy")
    ]
    assert [verdict.status for verdict in verdicts] == ["known", "fail"]
    assert "not aggregated" in verdicts[1].note
