import json

import pytest

from distcheck.adapters.user_code import frames
from distcheck.reference import collectives

DUMP = f"""\
Thread 0x01 (most recent call first):
  File "{json.__file__}", line 1 in wait

Current thread 0x02 (most recent call first):
  File "/env/site-packages/tensorflow/ops.py", line 9 in execute
  File "/env/site-packages/tensorflow/gen.py", line 8 in add
  File "/home/me/train.py", line 7 in step
  File "/env/site-packages/sonnet/base.py", line 6 in call
  File "{frames.__file__}", line 5 in ours
  File "<string>", line 1 in <module>
"""


def test_an_error_is_placed_at_the_last_line_that_is_no_librarys():
    for call in (lambda: json.loads("{"), lambda: collectives.all_reduce([])):
        with pytest.raises(ValueError) as raised:
            call()
        line = call.__code__.co_firstlineno
        assert frames.describe(raised.value).endswith(f"(at {__file__}:{line})")


def test_a_syntax_error_is_placed_in_its_own_file():
    with pytest.raises(SyntaxError) as raised:
        compile("\nx = (", "/home/me/train.py", "exec")
    assert str(frames.users_line(frames.of_error(raised.value))) == "/home/me/train.py:2"


def test_a_dump_gives_the_users_thread_without_the_machinery():
    stack = frames.of_dump(DUMP)
    assert str(frames.users_line(stack)) == "/home/me/train.py:7"
    assert [frame.function for frame in frames.trail(stack)] == ["call", "step", "execute"]
    assert frames.of_dump("") == []
