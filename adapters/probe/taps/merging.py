"""Notes what a replica is inside of, when its call for the other replicas fails."""

from __future__ import annotations

from typing import Any

from tensorflow.python.distribute import mirrored_run

from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.probe.taps.patching import Function, around
from distcheck.adapters.probe.taps.watch import Watch
from distcheck.adapters.probe.taps.whereabouts import is_of_the_user, live
from distcheck.adapters.user_code import expressions
from distcheck.adapters.user_code.location import Location


def install(watch: Watch) -> None:
    def merge(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except RuntimeError:  # Further out, AutoGraph will have replaced the traceback.
            if found := _inner_graph():
                watch.mark(*found)
            raise
        except mirrored_run._RequestedStop:
            watch.mark(Fact.LEFT_WAITING)
            raise

    around(mirrored_run._MirroredReplicaContext, "_merge_call", merge)


def _inner_graph() -> tuple[Fact, Location] | None:
    """Goes outwards to what has begun the graph. That may be Keras, and then there is no spot."""
    frames = live()
    if not any(frame.f_code.co_name == "func_graph_from_py_func" for frame in frames):
        return None
    for frame in frames:
        if isinstance(function := frame.f_locals.get("self"), Function):
            return Fact.MERGES_IN_FUNCTION, expressions.of_function(function)
        if is_of_the_user(frame):
            return Fact.MERGES_IN_BRANCH, expressions.of_frame(frame)
        if "keras/" in frame.f_code.co_filename and not frame.f_code.co_name.endswith("cond"):
            break
    return Fact.MERGES_IN_BRANCH, Location()
