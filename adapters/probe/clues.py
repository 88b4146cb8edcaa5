"""Looks for the root of an exception that the replicas have raised."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import mirrored_run

from distcheck.adapters.probe import blame, scopes
from distcheck.adapters.probe.protocol import OUTSIDE, Clues, Fact, Op
from distcheck.adapters.probe.taps.installed import Taps
from distcheck.adapters.probe.taps.ops import Recording
from distcheck.adapters.probe.taps.whereabouts import is_of_the_user
from distcheck.adapters.user_code import expressions
from distcheck.adapters.user_code.frames import is_users
from distcheck.adapters.user_code.location import Location

_INDEXING = ("strided_slice", "unpack", "unstack", "split")


def gather(error: BaseException, taps: Taps, again: Callable[[], Any] | None) -> Clues:
    """`again` repeats what failed. Run eagerly, that shows the tensors and an honest traceback."""
    clues = Clues(outside_scope=scopes.what_is_outside(error, taps))
    if clues.outside_scope:
        return clues
    if again is None:
        return clues.model_copy(update={"raised_at": _in_the_scripts_own_python(error)})
    with taps.ops.recording() as recording:
        again()
    error = _unwrapped(recording.error or error)  # Keras tries only once to build a model.
    inside = _since_the_user(error)
    layers = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(inside)]
    stateful = [layer for layer in layers if getattr(layer, "__dict__", {}).get("stateful") is True]
    if stateful:
        clues.stateful = taps.watch.whereabouts.of(stateful[0]).at("stateful")
    if inside and is_of_the_user(inside.tb_frame) and not _passes_through_keras(inside, taps):
        clues.raised_at = expressions.of_frame(inside.tb_frame, inside.tb_lineno, inside.tb_lasti)
    elif blame.passed_through(error, "_call_for_each_replica") and not _is_of_a_replica(error):
        clues.raised_at = taps.watch.observed.facts.get(Fact.LEFT_WAITING, Location())
    _follow_shapes(clues, recording, [frame for frame, _ in traceback.walk_tb(inside)][1:])
    return clues


def last_line(error: BaseException) -> Location:
    last = _since_the_user(error)
    if last and is_of_the_user(last.tb_frame):
        return expressions.of_frame(last.tb_frame, last.tb_lineno, last.tb_lasti)
    return Location()


def _in_the_scripts_own_python(error: BaseException) -> Location:
    """Anywhere else, the user's last line may only have called what has failed."""
    last = _since_the_user(error)
    return last_line(error) if last and not last.tb_next else Location()


def _unwrapped(error: BaseException) -> BaseException:
    """Keras quotes an error of a loss in one of its own."""
    inner = error.__context__
    return _unwrapped(inner) if inner and str(inner) and str(inner) in str(error) else error


def _is_of_a_replica(error: BaseException) -> bool:
    """If not, it comes from what the replicas have met to do, such as an assignment."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return mirrored_run._MirroredReplicaThread.run.__code__ in codes


def _since_the_user(error: BaseException) -> TracebackType | None:
    """The traceback from the user's innermost frame inside `strategy.run`, or else from that."""
    found = entry = error.__traceback__
    while entry:
        name = entry.tb_frame.f_code.co_name
        found = (
            entry if is_of_the_user(entry.tb_frame) or name == "call_for_each_replica" else found
        )
        entry = entry.tb_next
    return found


def _passes_through_keras(inside: TracebackType, taps: Taps) -> bool:
    things = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(inside.tb_next))
    return any(id(thing) in taps.watch.whereabouts.origins for thing in things)


def _follow_shapes(clues: Clues, recording: Recording, frames: list[FrameType]) -> None:
    """`frames` lead from the user's line to the failure, and hold the arguments of the op."""
    makers = {number: op for op in recording.ops for number in op.outputs}
    held = [value for frame in frames for value in scopes.in_hand(frame)]
    tensors = [value for value in held if isinstance(value, tf.__internal__.EagerTensor)]

    def rows(number: int) -> int | None:
        profile = recording.profiles.get(number)
        return int(profile[0][0]) if profile and len(profile[0]) else None

    def giver(op: Op, size: int) -> Location:
        """Goes back to the op whose result is the first to have that many rows."""
        while earlier := [number for number in op.inputs if rows(number) == size]:
            if earlier[0] not in makers:
                return Location()
            op = makers[earlier[0]]
        return Location() if op.names else op.location

    for tensor in tensors:
        if (op := makers.get(tensor._id)) and (size := rows(tensor._id)):
            clues.sizes += [(size, spot) for spot in [giver(op, size)] if spot]
    for tensor in (value for value in held if tf.is_symbolic_tensor(value)):
        if tensor.shape.rank and (size := tensor.shape[0]):
            clues.sizes += [(size, spot) for spot in [_giver_in_a_graph(tensor)] if spot]
    names = {frame.f_code.co_name for frame in frames}
    if clues.raised_at and "reshape" in names:
        shapes = [
            f.f_locals["shape"]
            for f in frames
            if f.f_code.co_name == "reshape" and "shape" in f.f_locals
        ]
        clues.sizes += [(int(tf.reshape(shape, [-1])[0]), clues.raised_at) for shape in shapes[-1:]]
    elif clues.raised_at and names.intersection(_INDEXING):
        given = [makers.get(tensor._id) for tensor in tensors[:1]]
        clues.indexes_batch = any(not op or op.replica == OUTSIDE for op in given)
    elif clues.raised_at:  # It was made before the step, or with NumPy.
        older = [tensor for tensor in tensors if tensor._id not in recording.profiles]
        older += [value for value in held if isinstance(value, np.ndarray)]
        clues.sizes += [(size, clues.raised_at) for value in older for size in value.shape[:1]]


def _giver_in_a_graph(tensor: Any) -> Location:
    """Keras builds a model in a graph, even when all else runs eagerly."""
    rows = tensor.shape[0]
    while earlier := [t for t in tensor.op.inputs if t.shape.rank and t.shape[0] == rows]:
        tensor = earlier[0]
    users = [frame for frame in tensor.op.traceback or [] if is_users(frame.filename)]
    if not users or tensor.op.type in ("Placeholder", "ReadVariableOp"):
        return Location()
    return Location(users[-1].filename, users[-1].lineno, function=users[-1].name)
