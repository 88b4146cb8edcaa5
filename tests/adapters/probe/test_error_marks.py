import pytest

from distcheck.adapters.probe.error_marks import mark, marks_on
from distcheck.adapters.probe.protocol import Trait

REPLACING = """
def call(function):
    try:
        function()
    except ValueError:
        raise RuntimeError("another message") from None
"""


def fail_with_a_mark():
    error = ValueError()
    mark(error, Trait.WRONG_SCOPE)
    raise error


@pytest.mark.parametrize(
    ("catcher", "marks"),
    [
        ("/env/site-packages/keras/src/layers/layer.py", {Trait.WRONG_SCOPE}),
        ("/env/site-packages/tensorflow/python/autograph/impl/api.py", {Trait.WRONG_SCOPE}),
        ("/home/me/keras/train.py", set()),
    ],
)
def test_a_mark_outlives_a_replacement_by_keras_but_not_the_programs_own_handler(catcher, marks):
    names = {}
    exec(compile(REPLACING, catcher, "exec"), names)
    with pytest.raises(RuntimeError) as raised:
        names["call"](fail_with_a_mark)
    assert marks_on(raised.value) == marks
