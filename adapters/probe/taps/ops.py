"""Records the operations of an eager step, each with its tensors and the user's spot.

What TensorFlow and Keras do in many ops, and otherwise on each side, is recorded as one: taking a
gradient, a collective, an assignment, and an optimizer's update.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import distribute_lib
from tensorflow.python.distribute.values import DistributedVariable
from tensorflow.python.framework import op_callbacks
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable
from tensorflow.python.util import nest

from distcheck.adapters.probe.archive import Array
from distcheck.adapters.probe.profiles import profile
from distcheck.adapters.probe.protocol import OUTSIDE, CompoundOp, Op
from distcheck.adapters.probe.taps.patching import around, around_everywhere, eagerly, in_each_keras
from distcheck.adapters.probe.taps.variables import Variables
from distcheck.adapters.probe.taps.watch import Watch
from distcheck.adapters.probe.taps.whereabouts import is_of_the_user, live

_ASSIGNMENTS = (
    "assign",
    "assign_add",
    "assign_sub",
    "scatter_add",
    "scatter_sub",
    "scatter_update",
)
_READS = ("ReadVariableOp", "ResourceGather")


class Recording:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.profiles: dict[int, list[Array]] = {}
        self.error: Exception | None = None
        """What ended the step early."""
        self.times: Counter[tuple[int, str]] = Counter()
        self._constants = itertools.count(-1, -1)

    def number(self, value: Any) -> int:
        """An eager tensor has a number of its own, which is never used again."""
        value = value.values if isinstance(value, tf.IndexedSlices) else value
        is_tensor = isinstance(value, tf.__internal__.EagerTensor)
        number = value._id if is_tensor else next(self._constants)
        if number not in self.profiles:
            readable = not is_tensor or value.dtype.is_numpy_compatible
            self.profiles[number] = profile(value) if readable else []
        return int(number)


class Ops:
    def __init__(self, watch: Watch, variables: Variables) -> None:
        self._watch, self._variables = watch, variables
        self._recording: Recording | None = None
        self._thread = threading.local()
        self._is_installed = False

    def follow(self, strategy: Any, local: int) -> None:
        self._strategy, self._local = strategy, local

    @contextlib.contextmanager
    def recording(self) -> Iterator[Recording]:
        """Runs the block eagerly. An exception ends it, and is kept in the recording."""
        if not self._is_installed:
            self._install()
        self._recording = recording = Recording()
        self._handles = {
            copy.handle._id: found.key for found in self._variables.tracked for copy in found.copies
        }
        op_callbacks.add_op_callback(self._on_op)  # The replicas' threads inherit it.
        try:
            with eagerly():
                yield recording
        except Exception as error:
            recording.error = error
        finally:
            op_callbacks.remove_op_callback(self._on_op)
            self._recording = None

    def _install(self) -> None:
        """Most comparisons find nothing, and are spared these wrappers."""
        self._is_installed = True
        strategy, replica = type(self._strategy), distribute_lib.ReplicaContextBase
        self._as_one(tf.GradientTape, "gradient", CompoundOp.GRADIENT, _argument(0, "target"))
        self._as_one(replica, "all_reduce", CompoundOp.ALL_REDUCE, _argument(1, "value"))
        self._as_one(
            tf.distribute.ReplicaContext, "all_gather", CompoundOp.GATHER, _argument(0, "value")
        )
        self._as_one(strategy, "reduce", CompoundOp.REDUCE, _argument(1, "value"))
        self._as_one(strategy, "gather", CompoundOp.GATHER, _argument(0, "value"))
        for cls, name in itertools.product(
            (BaseResourceVariable, DistributedVariable), _ASSIGNMENTS
        ):
            for owner in {
                type(c) for f in self._variables.tracked for c in (f.variable, *f.copies)
            }:
                if issubclass(owner, cls):
                    around(owner, name, self._write)
        around(strategy, "run", self._run)
        around_everywhere({tf.gradients: self._graph_gradient})
        around(tf.compat.v1.train.Optimizer, "apply_gradients", self._apply_pairs)
        in_each_keras(self._install_in)

    def _install_in(self, keras: Any) -> None:
        optimizers = keras.optimizers
        if hasattr(keras, "ops"):
            filtering = sys.modules["keras.src.utils.traceback_utils"]
            around(filtering, "is_traceback_filtering_enabled", self._is_filtering)
            around(optimizers.Optimizer, "apply", self._apply)
            around(optimizers.LossScaleOptimizer, "apply", self._apply)
        else:
            around(optimizers.Optimizer, "apply_gradients", self._apply_pairs)
            around(optimizers.legacy.Optimizer, "apply_gradients", self._apply_pairs)

    def _is_filtering(self, original: Any) -> bool:
        """Keras keeps that setting for each thread, so it is on again in the replicas'."""
        return bool(original()) and not self._recording

    def _is_heeding(self) -> bool:
        """Inside `run`, what is in no replica's context belongs to a collective or an update."""
        if not self._recording or getattr(self._thread, "is_paused", False):
            return False
        return not self._watch.running or tf.distribute.get_replica_context() is not None

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._thread.is_paused = True
        try:
            yield
        finally:
            self._thread.is_paused = False

    def _on_op(
        self, kind: str, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any
    ) -> None:
        if self._is_heeding() and tf.executing_eagerly():
            handle = getattr(inputs[0], "_id", None) if kind in _READS else None
            with self._paused():
                self._add(kind, inputs, outputs, [self._handles.get(handle, "")] * bool(handle))

    def _add(self, kind: str, inputs: Any, outputs: Any, names: list[str]) -> None:
        assert self._recording
        replica, frames = self._replica(), list(itertools.takewhile(_is_inside_run, live()))
        users = [(f.f_code.co_filename, f.f_lineno, f.f_lasti) for f in frames if is_of_the_user(f)]
        path = [(f.f_code.co_name, f.f_lineno) for f in frames if _is_alike_on_both_sides(f)]
        sort = f"{kind} {zlib.crc32(repr([users, path]).encode())}"
        self._recording.times[replica, sort] += 1
        op = Op(
            kind=kind,
            key=f"{sort} {self._recording.times[replica, sort]}",
            replica=replica,
            location=self._watch.whereabouts.here(frames),
            call=zlib.crc32(repr(users).encode()),
            inputs=[self._recording.number(self._first_part(value)) for value in inputs],
            outputs=[self._recording.number(self._first_part(value)) for value in outputs],
            names=names,
            in_own_metric=self._watch.whereabouts.here(frames).function == "update_state",
        )
        self._recording.ops.append(op)

    def _replica(self) -> int:
        if not self._watch.running:
            return OUTSIDE
        own = tf.distribute.get_replica_context().replica_id_in_sync_group
        return int(tf.get_static_value(own) or 0) % self._local

    def _first_part(self, value: Any) -> Any:
        if self._variables.find(value):
            return None
        spread = isinstance(value, tf.distribute.DistributedValues)
        return self._strategy.experimental_local_results(value)[0] if spread else value

    def _as_one(self, owner: Any, name: str, kind: CompoundOp, given: Callable[..., Any]) -> None:
        def call(original: Any, thing: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._is_heeding():
                return original(thing, *args, **kwargs)
            with self._paused():
                result = original(thing, *args, **kwargs)
                inputs, outputs = tf.nest.flatten(given(*args, **kwargs)), tf.nest.flatten(result)
                if kind is CompoundOp.GRADIENT:
                    self._add(kind.value, inputs, outputs, [])
                else:
                    for pair in zip(inputs, outputs, strict=False):
                        self._add(kind.value, pair[:1], pair[1:], [])
            return result

        around(owner, name, call)

    def _graph_gradient(self, original: Any, ys: Any, xs: Any, *args: Any, **kwargs: Any) -> Any:
        """`tf.gradients` needs a graph. What matters here is only what it was taken of."""
        if not self._is_heeding():
            return original(ys, xs, *args, **kwargs)
        with self._paused():
            zeros = [tf.zeros_like(x) for x in tf.nest.flatten(xs)]
            self._add(CompoundOp.GRADIENT.value, tf.nest.flatten(ys), zeros, [])
        return zeros

    def _write(self, original: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
        found = self._variables.find(variable)
        if not (found and self._is_heeding()):
            return original(variable, *args, **kwargs)
        with self._paused():
            self._add(CompoundOp.WRITE.value, [*args, *kwargs.values()][:1], [], [found.key])
            return original(variable, *args, **kwargs)

    def _apply(self, original: Any, optimizer: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
        weights = next(iter([*args, *kwargs.values()]), None) or optimizer._trainable_variables
        update = functools.partial(original, optimizer, grads, *args, **kwargs)
        return self._update(list(zip(grads, weights, strict=False)) * self._is_heeding(), update)

    def _apply_pairs(
        self, original: Any, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
    ) -> Any:
        pairs = list(grads_and_vars)
        return self._update(pairs, functools.partial(original, optimizer, pairs, *args, **kwargs))

    def _update(self, pairs: list[tuple[Any, Any]], update: Callable[[], Any]) -> Any:
        if not self._is_heeding():
            return update()
        with self._paused():
            known = [
                (g, found.key) for g, weight in pairs if (found := self._variables.find(weight))
            ]
            self._add(CompoundOp.APPLY.value, [g for g, _ in known], [], [key for _, key in known])
            return update()

    def _run(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self.note_results(results := original(*args, **kwargs))
        return results

    def note_results(self, results: Any) -> None:
        """Each is named by its indices, such as `['loss']`."""
        if self._is_heeding():
            with self._paused():
                found = nest.flatten_with_tuple_paths(results)
                names = ["".join(f"[{step!r}]" for step in path) for path, _ in found]
                self._add(CompoundOp.RESULT.value, [value for _, value in found], [], names)


def _argument(index: int, name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: args[index] if len(args) > index else kwargs.get(name)


def _is_inside_run(frame: Any) -> bool:
    """A replica's thread sees no further than that."""
    return frame.f_code is not Watch._run.__code__


def _is_alike_on_both_sides(frame: Any) -> bool:
    """Keras 2 filters tracebacks, by another way into a layer, in the replicas' threads alone."""
    code = frame.f_code
    is_keras = "keras/src/" in code.co_filename or "/keras/engine/" in code.co_filename
    return is_keras and code.co_name not in ("__call__", "error_handler")
