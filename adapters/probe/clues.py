"""Looks for the root of an exception that the replicas have raised."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import mirrored_run
from tensorflow.python.ops import gen_array_ops

from distcheck.adapters.keras_versions import KERAS_PACKAGES
from distcheck.adapters.probe import scopes, traits
from distcheck.adapters.probe.error_marks import with_replaced
from distcheck.adapters.probe.protocol import OUTSIDE, Clues, Fact, Op, Trait
from distcheck.adapters.probe.stack import FunctionSet, is_users_frame
from distcheck.adapters.probe.taps.installed import Taps
from distcheck.adapters.probe.taps.ops import OpRecording
from distcheck.adapters.user_code import expressions
from distcheck.adapters.user_code.frames import is_users
from distcheck.adapters.user_code.location import Location

_QUOTE_ERRORS = (
    *KERAS_PACKAGES,
    "tensorflow.python.autograph",
    "tensorflow.python.eager.polymorphic_function.autograph_util",
)
"""These catch an error of the user's code, and quote it in a new one."""
_RESHAPES = FunctionSet(tf.reshape, gen_array_ops.reshape)
_INDEXES = FunctionSet(
    tf.split,
    tf.strided_slice,
    tf.unstack,
    gen_array_ops.split,
    gen_array_ops.strided_slice,
    gen_array_ops.unpack,
)
_COORDINATES_THE_REPLICAS = FunctionSet(mirrored_run._call_for_each_replica)
_RUNS_ONE_REPLICA = FunctionSet(mirrored_run._MirroredReplicaThread.run)


def gather(error: BaseException, taps: Taps, repeat: Callable[[], Any] | None) -> Clues:
    """`repeat` does again what has failed, if that is possible."""
    clues = Clues(last_line=_last_line(error))
    with contextlib.suppress(Exception):  # The program's error must not be lost for one of ours.
        clues.traits = traits.of(error, taps.program)
        clues.outside_scope = scopes.what_is_outside(error, taps)
        if clues.outside_scope and Trait.WRONG_SCOPE in clues.traits:
            return clues
        if repeat:
            _repeat_eagerly(clues, error, taps, repeat)
        elif (last := _since_the_user(error)) and not last.tb_next:
            # Anywhere but at the traceback's end, the user's line may only have called what failed.
            clues.raised_at = clues.last_line
    return clues


def _repeat_eagerly(
    clues: Clues, error: BaseException, taps: Taps, repeat: Callable[[], Any]
) -> None:
    """An eager run shows the tensors, and a traceback that nothing has filtered."""
    with taps.ops.recording() as recording:
        repeat()
    if recording.error:  # There may be none: Keras tries only once to build a model.
        error = recording.error
        if Trait.IN_GRAPH_LOOP in clues.traits:  # The step fails without any graph too.
            clues.traits.remove(Trait.IN_GRAPH_LOOP)
    *_, error = with_replaced(error, by=_QUOTE_ERRORS)
    inside = _since_the_user(error)
    frames = [frame for frame, _ in traceback.walk_tb(inside)]
    layers = [frame.f_locals.get("self") for frame in frames]
    stateful = [layer for layer in layers if getattr(layer, "__dict__", {}).get("stateful") is True]
    if stateful:
        clues.stateful = taps.program.creations.location_of(stateful[0]).at("stateful")
    if inside and is_users_frame(inside.tb_frame) and not _passes_through_keras(inside, taps):
        clues.raised_at = _last_line(error)
    elif _is_from_a_merge_call(error):
        clues.raised_at = taps.program.observed.facts.get(Fact.LEFT_WAITING, Location())
    _follow_shapes(clues, recording, frames[1:])


def _last_line(error: BaseException) -> Location:
    last = _since_the_user(error)
    if last and is_users_frame(last.tb_frame):
        return expressions.of_frame(last.tb_frame, last.tb_lineno, last.tb_lasti)
    return Location()


def _is_from_a_merge_call(error: BaseException) -> bool:
    """Whether it comes from what the replicas have met to do, such as an assignment."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    in_run = any(map(_COORDINATES_THE_REPLICAS.is_run_by, frames))
    return in_run and not any(map(_RUNS_ONE_REPLICA.is_run_by, frames))


def _since_the_user(error: BaseException) -> TracebackType | None:
    """The traceback from the user's innermost frame inside `strategy.run`, or else from that."""
    start = entry = error.__traceback__
    while entry:
        if is_users_frame(entry.tb_frame) or traits.STARTS_THE_REPLICAS.is_run_by(entry.tb_frame):
            start = entry
        entry = entry.tb_next
    return start


def _passes_through_keras(inside: TracebackType, taps: Taps) -> bool:
    instances = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(inside.tb_next))
    return any(id(instance) in taps.program.creations.by_id for instance in instances)


def _follow_shapes(clues: Clues, recording: OpRecording, frames: list[FrameType]) -> None:
    """`frames` lead from the user's line to the failure, and hold the arguments of the op."""
    producers = {number: op for op in recording.ops for number in op.outputs}
    held = [value for frame in frames for value in scopes.local_values(frame)]
    tensors = [value for value in held if isinstance(value, tf.__internal__.EagerTensor)]

    def rows(number: int) -> int | None:
        profile = recording.profiles.get(number)
        return int(profile[0][0]) if profile and len(profile[0]) else None

    def size_set_at(op: Op, size: int) -> Location:
        """Goes back to the op whose result is the first to have that many rows."""
        while earlier := [number for number in op.inputs if rows(number) == size]:
            if earlier[0] not in producers:
                return Location()
            op = producers[earlier[0]]
        return Location() if op.names else op.location

    for tensor in tensors:
        op, size = producers.get(tensor._id), rows(tensor._id)
        if op and size and (location := size_set_at(op, size)):
            clues.sizes.append((size, location))
    for tensor in filter(tf.is_symbolic_tensor, held):
        if tensor.shape.rank and tensor.shape[0] and (location := _size_set_in_a_graph(tensor)):
            clues.sizes.append((tensor.shape[0], location))
    if not clues.raised_at:
        return
    if reshapes := list(filter(_RESHAPES.is_run_by, frames)):
        shape = reshapes[-1].f_locals["shape"]
        clues.sizes.append((int(tf.reshape(shape, [-1])[0]), clues.raised_at))
    elif any(map(_INDEXES.is_run_by, frames)):
        given = [producers.get(tensor._id) for tensor in tensors[:1]]
        clues.indexes_batch = any(not op or op.replica == OUTSIDE for op in given)
    else:  # The operand was made before the step, or with NumPy.
        older = [tensor for tensor in tensors if tensor._id not in recording.profiles]
        older += [value for value in held if isinstance(value, np.ndarray)]
        clues.sizes += [(size, clues.raised_at) for value in older for size in value.shape[:1]]


def _size_set_in_a_graph(tensor: Any) -> Location:
    """Where a graph's tensor got its row count. Keras builds a model in a graph, eager or not."""
    rows = tensor.shape[0]
    while earlier := [t for t in tensor.op.inputs if t.shape.rank and t.shape[0] == rows]:
        tensor = earlier[0]
    users = [frame for frame in tensor.op.traceback or [] if is_users(frame.filename)]
    if not users or tensor.op.type in ("Placeholder", "ReadVariableOp"):
        return Location()
    return Location(users[-1].filename, users[-1].lineno, function=users[-1].name)
