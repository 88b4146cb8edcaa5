"""The second phase, on sides that are written in NumPy."""

import itertools

import pytest
from numpy_side import Program, causes, compared, loader_of, right

from distcheck.conformance.equiv.measure import MeasuringPlan, measure
from distcheck.conformance.equiv.measure.measurements import Failure, StepMeasurement
from distcheck.conformance.equiv.measure.training import Training
from distcheck.conformance.equiv.progress import Progress
from distcheck.conformance.equiv.setup import set_up


def measured(folder, program, kind, *batches):
    training = Training(set_up(loader_of(folder, program, *batches)), seed=0)
    plan = MeasuringPlan(5, lambda experiment: [], lambda experiment, key: False, Progress())
    return [each for each in measure(training, plan) if isinstance(each, kind)]


@pytest.mark.parametrize(("error", "differs"), [(0, False), (1e-7, False), (1e-4, True)])
def test_a_difference_must_exceed_rounding(tmp_path, error, differs):
    program = Program(tape=lambda r: right(r) * (1 + error if r.count > 1 else 1))
    first, second = measured(tmp_path, program, StepMeasurement, [12, 12])
    assert (first.step, second.step) == (1, 2)
    assert first.differing == (["gradient 1 of weight kernel"] if differs else [])


def test_a_wrong_update_is_told_from_a_wrong_gradient(tmp_path):
    program = Program(rate=lambda replicas: 0.1 * replicas)
    assert measured(tmp_path, program, StepMeasurement, [12, 12])[0].differing == ["weight kernel"]


def test_a_failure_in_one_step_does_not_end_the_others(tmp_path):
    def tape(replica):
        if len(replica.rows) == 1:
            raise RuntimeError("one row")
        return right(replica)

    kinds = StepMeasurement | Failure
    _, failure, last = measured(tmp_path, Program(tape=tape), kinds, [4, 4], [2, 1], [4, 4])
    assert (failure.moment, failure.step, last.step) == ("a step with 2 + 1 rows", 2, 3)


def test_an_unrepeatable_log_is_left_out_and_the_rest_judged(tmp_path):
    clock = itertools.count(1.0)
    program = Program(tape=lambda r: r.gradients.mean(0), log=lambda _: next(clock))
    report = compared(tmp_path, program, [12, 12])
    assert causes(report) == ["update-scale"]
    assert report.unchecked == ["the logged value loss (it is not repeatable)"]
    assert [omission.kind for omission in report.omissions] == ["value"]


def test_an_unrepeatable_gradient_is_named(tmp_path):
    clock = itertools.count(1.0)
    report = compared(tmp_path, Program(tape=lambda r: right(r) * next(clock)), [12, 12])
    assert report.reason_kind == "not-repeatable"
    assert report.reason.startswith("the gradient of kernel changes")


def test_a_constant_that_each_process_draws_anew_is_no_finding(tmp_path):
    constants = itertools.count(1.0)

    def program():
        constant = next(constants)
        return Program(tape=lambda r: right(r) * constant)

    report = compared(tmp_path, program, [12, 12])
    assert (report.findings, report.reason_kind) == ([], "not-repeatable")
    assert report.reason.startswith("its set-up is not the same each time")


def test_agreement_proves_nothing_if_no_weight_moves(tmp_path):
    report = compared(tmp_path, Program(rate=lambda replicas: 0), [12, 12])
    assert (report.verdict, report.reason_kind) == ("unknown", "no-training")
    assert [step.step for step in report.steps] == [1, 2, 3, 4]
