import pytest

from distcheck.adapters.probe import archive, blame


def raised_by(function):
    with pytest.raises(Exception) as raised, blame.running_the_program():
        function()
    return raised.value


def test_an_error_is_ours_if_the_probes_code_raised_it():
    error = raised_by(lambda: archive.distinct(None))
    assert blame.is_ours(error)
    assert blame.our_line(error).file == "probe/archive.py"
    assert not blame.is_ours(raised_by(lambda: 1 / 0))


def test_an_error_in_a_graphs_callback_is_ours_whatever_the_graph_raises():
    def run_a_graph():
        with pytest.raises(TypeError):
            blame.noting_errors(archive.distinct)(None)
        raise RuntimeError("only a text")

    error = raised_by(run_a_graph)
    assert blame.is_ours(error)
    assert blame.our_line(error).file == "probe/archive.py"
    assert not blame.is_ours(raised_by(lambda: 1 / 0))


def test_a_message_that_quotes_the_probe_does_not_make_an_error_ours():
    def fail():
        raise ValueError(f'Traceback (most recent call last):\n File "{archive.__file__}", line 1')

    assert not blame.is_ours(raised_by(fail))
