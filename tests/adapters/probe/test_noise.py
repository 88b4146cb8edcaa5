import ml_dtypes
import numpy as np
import pytest

from distcheck.adapters.probe.noise import noise
from distcheck.adapters.probe.protocol import DrawLayout


def draw(shape, rows, kind="rows", axis=0, distribution="uniform", dtype="float32", bounds=()):
    layout = DrawLayout(kind=kind, axes=[axis])
    return noise(distribution, np.zeros(shape, dtype), list(bounds), layout, rows, [1, 2])


def test_a_row_keeps_its_numbers_wherever_it_lies():
    whole = draw((4, 3), [0, 1, 2, 3])
    assert np.array_equal(draw((2, 3), [3, 1]), whole[[3, 1]])
    assert np.array_equal(draw((3, 2), [3, 1], axis=1), whole[[3, 1]].T)
    assert len(np.unique(whole)) == 12


def test_rows_may_be_flattened_or_come_several_times():
    each = draw((2, 3), [5, 7])
    assert np.array_equal(draw((6,), [5, 7]), each.ravel())
    assert np.array_equal(draw((6,), [5, 7], "tiles"), each.T.ravel())


def test_what_belongs_to_no_row_is_the_same_for_any():
    assert np.array_equal(draw((2, 3), [0, 1], "shared"), draw((2, 3), [8], "shared"))
    assert np.array_equal(draw((5, 3), [0, 1], "alike")[4], draw((1, 3), [8], "alike")[0])


@pytest.mark.parametrize(
    ("options", "low", "high", "mean", "deviation"),
    [
        ({}, 0, 1, 0.5, 12**-0.5),
        ({"dtype": ml_dtypes.bfloat16}, 0, 1, 0.5, 12**-0.5),
        ({"distribution": "normal"}, -6, 6, 0, 1),
        ({"distribution": "truncated"}, -2, 2, 0, 0.8796),
        ({"distribution": "integers", "dtype": "int32", "bounds": (3, 7)}, 3, 7, 4.5, 1.25**0.5),
    ],
)
def test_a_draw_keeps_its_distribution(options, low, high, mean, deviation):
    values = draw((100, 1000), list(range(100)), **options).astype(float)
    assert low <= values.min() and values.max() < high
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.01)
