import functools
import inspect

from distcheck.adapters.probe.stack import FunctionSet, direct_caller, frames_of_method


def decorated(function):
    return functools.wraps(function)(lambda *args: function(*args))


class Layer:
    @decorated
    def build(self):
        return inspect.currentframe()


class Dense(Layer):
    def build(self):
        return [super().build(), inspect.currentframe()]


def build():
    return inspect.currentframe()


def test_a_method_is_known_by_its_code_and_not_by_its_name():
    methods = FunctionSet()
    methods.add_method(Dense, "build")
    assert [methods.is_run_by(frame) for frame in (*Dense().build(), build())] == [
        True,
        True,
        False,
    ]


def test_the_frames_of_a_method_are_those_of_one_instance():
    first, second = Dense(), Dense()
    frames = first.build()
    assert frames_of_method([build(), *frames, *second.build()], first, "build") == frames


def test_the_direct_caller_is_the_first_frame_outside_the_probe():
    assert direct_caller() is inspect.currentframe()
