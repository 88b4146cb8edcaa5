"""The parts of the search for a line that need no TensorFlow."""

import math

import numpy as np
import pytest

from distcheck.adapters.probe.profiles import profile
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.locating import products, sources
from distcheck.conformance.equiv.locating.relations import Profile, relate

ROWS = np.random.default_rng(0).normal(size=(7, 3, 4)).astype("float32")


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
    spot = Location(str(file), 2, extent=(start, 2, start + len(expression.encode()))).at(argument)
    where, source = sources.shown(spot, "why")
    assert source.lines[where.line - source.first][slice(*source.columns)] == marked


def test_a_line_beyond_the_file_is_named_without_its_source(tmp_path):
    (file := tmp_path / "s.py").write_text("import os\n")
    where, source = sources.shown(Location(str(file), 9), "why")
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
    assert products.behind(Location(str(file), source.count("\n") + 1)).line == line
