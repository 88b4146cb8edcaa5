"""The third phase, on sides that are written in NumPy."""

import numpy as np
import pytest
from numpy_side import NumpySide, Program, causes, compared, right

from distcheck.adapters.probe.protocol import DataPass
from distcheck.conformance.equiv import explainer
from distcheck.conformance.equiv.cause import Cause, Match
from distcheck.conformance.equiv.causes import all_causes, update_scale
from distcheck.conformance.equiv.causes.data import overlap
from distcheck.conformance.equiv.diagnose.signs import WRONG_FACTOR
from distcheck.conformance.equiv.setup.batches import Stream


def mean_of_means(replica):
    return replica.gradients.mean(0) / replica.count


def centred(replica):
    return ((replica.errors - replica.errors.mean()) ** 3 @ replica.gradients) / replica.total


FAULTS = {
    "": Program(),
    "update-scale": Program(tape=lambda r: r.gradients.mean(0)),
    "regularisation": Program(tape=lambda r: right(r) + 0.1 * r.kernel),
    "per-replica-weights": Program(
        tape=lambda r: (r.importance * r.gradients).sum(0) / r.importance.sum() / r.count
    ),
    "clipping": Program(change=lambda gradient: gradient / np.linalg.norm(gradient)),
    "unaggregated": Program(aggregate=list),
    "local-statistics": Program(tape=centred),
    "one-replica": Program(log=lambda replicas: np.mean(replicas[0].errors ** 2)),
    "metric-scale": Program(log=lambda replicas: np.mean([sum(r.errors**2) for r in replicas])),
    "metric-average": Program(log=lambda replicas: np.mean([r.errors.max() for r in replicas])),
}


@pytest.mark.parametrize("sizes", [[12, 12], [8, 8, 8], [6] * 4], ids=str)
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_gets_its_cause(tmp_path, cause, sizes):
    assert causes(compared(tmp_path, FAULTS[cause], sizes)) == cause.split()


@pytest.mark.parametrize(("sizes", "wanted"), [([8, 8], []), ([9, 4], ["uneven-batch"])])
def test_a_mean_of_means_is_wrong_only_on_uneven_shares(tmp_path, sizes, wanted):
    assert causes(compared(tmp_path, Program(tape=mean_of_means), sizes)) == wanted


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_mean_of_no_rows(tmp_path):
    assert causes(compared(tmp_path, Program(tape=mean_of_means), [1, 0])) == ["empty-replica"]


def test_a_factor_that_only_a_partial_batch_has_is_put_down_to_that_batch(tmp_path):
    program = Program(tape=lambda r: r.gradients.sum(0) / (24 if r.count > 1 else r.total))
    (finding,) = compared(tmp_path, program, [12, 12], [4, 4]).findings
    assert (finding.cause, finding.step) == ("uneven-batch", 2)
    assert finding.evidence[-1] == "On full batches, the sides agree."


def test_one_fault_does_not_hide_another(tmp_path):
    program = Program(tape=lambda r: mean_of_means(r) + 0.1 * r.kernel)
    assert set(causes(compared(tmp_path, program, [9, 4]))) == {"regularisation", "uneven-batch"}


def test_a_fault_is_one_finding_with_all_that_follows_from_it(tmp_path):
    program = Program(tape=FAULTS["update-scale"].tape, log=FAULTS["metric-scale"].log)
    (finding,) = compared(tmp_path, program, [12, 12], [12, 12]).findings
    assert (finding.title, finding.also) == ("The gradient is 2 times too large", ["loss"])
    assert finding.effect == pytest.approx(1)


def test_an_allowed_cause_leaves_it_equivalent_and_says_what_it_may_hide(tmp_path):
    report = compared(tmp_path, FAULTS["clipping"], [12, 12], [9, 4], allow={"clipping"})
    assert (report.verdict, causes(report)) == ("equivalent", ["clipping"])
    assert [omission.kind for omission in report.omissions] == ["behind-allowed"] * 2


def test_a_subject_that_fails_while_its_step_is_diagnosed_is_a_finding(tmp_path, monkeypatch):
    step = NumpySide._step

    def fails_with_tape_gradients(side, request):
        if request.with_tape_gradients and not side.is_baseline:
            raise RuntimeError("not again")
        return step(side, request)

    monkeypatch.setattr(NumpySide, "_step", fails_with_tape_gradients)
    first, *_ = compared(tmp_path, FAULTS["update-scale"], [12, 12]).findings
    assert (first.cause, first.step) == ("fails", 1)


def test_a_special_case_is_preferred_and_explains_what_its_general_cause_does(
    tmp_path, monkeypatch
):
    doubled = Cause(
        id="doubled",
        title="",
        recognised_by="",
        explains={WRONG_FACTOR: lambda signs: Match() if signs.is_gradient else None},
        special_case_of=update_scale.CAUSE,
    )
    monkeypatch.setattr(explainer, "all_causes", lambda: (*all_causes(), doubled))
    program = Program(tape=FAULTS["update-scale"].tape, log=FAULTS["metric-scale"].log)
    (finding,) = compared(tmp_path, program, [12, 12]).findings
    assert (finding.cause, finding.also) == ("doubled", ["loss"])


def stream(*workers):
    """Each worker takes its rows one at a time."""
    surveys = [DataPass(sizes=[[1]] * len(rows), digests=list(rows)) for rows in workers]
    return Stream("train", "", surveys)


def test_overlapping_rows_are_told_from_repeated_ones():
    generator = np.random.default_rng(0)
    one, other = generator.permutation(400), generator.permutation(400)
    assert not overlap(stream(one), stream(other[::2], other[1::2]))
    assert overlap(stream(one), stream(one[::2], other[1::2])).effect == pytest.approx(0.25, 0.2)
    sampled = [generator.integers(400, size=2000) for _ in range(3)]
    assert not overlap(stream(sampled[0]), stream(*sampled[1:]))
