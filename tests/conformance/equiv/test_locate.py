"""The fourth phase, on recordings that are made with NumPy."""

import math

import numpy as np
import pytest
from numpy_side import Program, compared

from distcheck.adapters.probe.profiles import profile
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.locate.rates import product_with_the_count
from distcheck.conformance.equiv.locate.relations import Profile, relate
from distcheck.conformance.equiv.report import sources

ROWS = np.random.default_rng(0).normal(size=(7, 3, 4)).astype("float32")


SQUARE = "Square", lambda errors, _: errors**2
MEAN = "Mean", lambda losses, _: losses.mean()
SUM = "Sum", lambda losses, _: losses.sum()
OVER_REPLICAS = "RealDiv", lambda loss, replica: loss / replica.count
OVER_ROWS = "RealDiv", lambda loss, replica: loss / replica.total
CENTRE = "Sub", lambda errors, _: errors - errors.mean()


def centred(replica):
    return (replica.errors - replica.errors.mean()) ** 3 @ replica.gradients / replica.total


@pytest.mark.parametrize(
    ("ops", "tape", "sizes", "line"),
    [
        ((SQUARE, MEAN), lambda r: r.gradients.mean(0), [12, 12], 2),
        (
            (SQUARE, SUM, OVER_ROWS, OVER_REPLICAS),
            lambda r: r.gradients.mean(0) / r.count**2,
            [12, 12],
            4,
        ),
        ((SQUARE, MEAN, OVER_REPLICAS), lambda r: r.gradients.mean(0) / r.count, [9, 4], 2),
        ((CENTRE, SQUARE, SUM, OVER_ROWS), centred, [12, 12], 1),
    ],
    ids=["a local mean", "divided twice", "a mean of means", "a local statistic"],
)
def test_the_op_at_fault_gives_the_line(tmp_path, ops, tape, sizes, line):
    (finding,) = compared(tmp_path, Program(tape=tape, ops=ops), sizes).findings
    assert finding.where.line == line


def test_no_line_is_guessed_for_a_step_that_cannot_be_recorded(tmp_path):
    (finding,) = compared(tmp_path, Program(tape=centred), [12, 12]).findings
    assert finding.where is None


def relation(compute, shares=(ROWS[:4], ROWS[4:])):
    parts = [Profile.of(profile(compute(share))) for share in shares]
    whole = np.concatenate(shares)
    return relate(parts, Profile.of(profile(compute(whole))), len(shares), len(whole))


@pytest.mark.parametrize(
    ("compute", "by_rows"),
    [
        (np.tanh, True),
        (lambda x: x.transpose(1, 0, 2), True),
        (lambda x: x.reshape(-1, 4), True),
        (lambda x: np.concatenate([x, 2 * x]), True),
        (lambda x: x.sum(0), False),
        (lambda x: np.ones(5), False),
    ],
)
def test_what_treats_each_row_alone_corresponds(compute, by_rows):
    found = relation(compute)
    assert found.by_rows == by_rows
    assert found.error < 1e-5


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x - x.mean(0),
        lambda x: x[::-1],
        lambda x: x[:, 0] @ x[:, 0].T,
        lambda x: x.max(0),
        lambda x: x.mean(0),
    ],
)
def test_what_mixes_a_replicas_rows_does_not(compute):
    assert relation(compute).error > 0.01


def test_a_mean_over_equal_shares_corresponds_with_a_factor():
    found = relation(lambda x: np.square(x).mean(), (ROWS[:2], ROWS[2:4], ROWS[4:6]))
    assert (found.error, found.factor) == pytest.approx((0, 3), abs=1e-5)


def test_nan_on_the_replicas_alone_does_not_correspond():
    assert (
        relation(lambda x: np.float32(1 if len(x) else "nan"), (ROWS, ROWS[:0])).error == math.inf
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("expression", "argument", "marked"),
    [
        ("model.compile('sgd', 'mse', jit_compile=True)", "", "model.compile"),
        ("model.compile('sgd', 'mse', jit_compile=True)", "loss", "'mse'"),
        ("model.compile('sgd', 'mse', jit_compile=True)", "jit_compile", "jit_compile=True"),
        ("loss + sum(größen)", "", "loss + sum(größen)"),
        ("data.shuffle(9).batch(4)", "", "batch"),
    ],
)
def test_what_is_marked(tmp_path, newline, expression, argument, marked):
    (file := tmp_path / "s.py").write_text(f"import os\nß = {expression}\n", "utf-8", None, newline)
    start = len("ß = ".encode())
    location = Location(str(file), 2, extent=(start, 2, start + len(expression.encode()))).at(
        argument
    )
    where, source = sources.quote(location, "why")
    assert source.lines[where.line - source.first][slice(*source.columns)] == marked


def test_a_line_beyond_the_file_is_named_without_its_source(tmp_path):
    (file := tmp_path / "s.py").write_text("import os\n")
    where, source = sources.quote(Location(str(file), 9), "why")
    assert (where.line, source) == (9, None)


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("SGD(0.1 * s.num_replicas_in_sync)", 1),
        ("n = s.num_replicas_in_sync\nrate = 0.1 * sqrt(n)\nrows = 8 * n\nSGD(Decay(rate))", 2),
        ("self.rate = 0.1\nself.rate *= s.num_replicas_in_sync\nSGD(self.rate)", 2),
        ("def rate():\n    return 0.1 / s.num_replicas_in_sync\nSGD(rate())", 2),
        ("a = 2 * s.num_replicas_in_sync\nb = 3 * s.num_replicas_in_sync\nSGD(f(a, b))", 0),
        ("rows = 8 * s.num_replicas_in_sync\nSGD(rate)", 0),
    ],
)
def test_a_rate_is_followed_back_to_its_one_product_with_the_count(tmp_path, source, line):
    (file := tmp_path / "train.py").write_text(source)
    assert product_with_the_count(Location(str(file), source.count("\n") + 1)).line == line
