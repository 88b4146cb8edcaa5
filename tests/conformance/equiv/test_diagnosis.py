"""Measuring and diagnosis, on a side that is written in NumPy."""

import itertools

import numpy as np
import pytest
from numpy_side import Program, judged

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe.protocol import DataPass
from distcheck.conformance.equiv.batches import Stream
from distcheck.conformance.equiv.passes import overlap


def right(replica):
    return replica.gradients.sum(0) / replica.total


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


def causes(report):
    return [finding.cause for finding in report.findings]


@pytest.mark.parametrize("sizes", [[12, 12], [8, 8, 8], [6] * 4], ids=str)
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_gets_its_cause(tmp_path, cause, sizes):
    assert causes(judged(tmp_path, FAULTS[cause], sizes)) == cause.split()


@pytest.mark.parametrize(("sizes", "wanted"), [([8, 8], []), ([9, 4], ["uneven-batch"])])
def test_a_mean_of_means_is_wrong_only_on_uneven_shares(tmp_path, sizes, wanted):
    assert causes(judged(tmp_path, Program(tape=mean_of_means), sizes)) == wanted


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_mean_of_no_rows(tmp_path):
    assert causes(judged(tmp_path, Program(tape=mean_of_means), [1, 0])) == ["empty-replica"]


@pytest.mark.parametrize(("error", "wanted"), [(1e-7, []), (1e-4, ["update-scale"])])
def test_a_difference_must_exceed_rounding(tmp_path, error, wanted):
    program = Program(tape=lambda r: right(r) * (1 + error * (r.count > 1)))
    assert causes(judged(tmp_path, program, [12, 12])) == wanted


def test_an_unrepeatable_log_is_left_out_and_the_rest_judged(tmp_path):
    clock = itertools.count(1.0)
    program = Program(tape=FAULTS["update-scale"].tape, log=lambda _: next(clock))
    report = judged(tmp_path, program, [12, 12])
    assert causes(report) == ["update-scale"]
    assert report.unchecked == ["the logged value loss (it is not repeatable)"]


def test_an_unrepeatable_gradient_is_named(tmp_path):
    clock = itertools.count(1.0)
    with pytest.raises(CannotRun, match="the gradient of kernel changes"):
        judged(tmp_path, Program(tape=lambda r: right(r) * next(clock)), [12, 12])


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
