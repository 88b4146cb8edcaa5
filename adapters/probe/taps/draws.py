"""Makes the random draws of a step follow the row.

TensorFlow still draws, and the probe then replaces the values with others of the same
distribution. Those depend on nothing but the step, the draw and the row's place in the global
batch, so a row gets the same dropout mask or noise on whichever replica and side it lies.
"""

from __future__ import annotations

import functools
import sys
import threading
import traceback
import weakref
import zlib
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import function_def_to_graph
from tensorflow.python.ops import (
    gen_candidate_sampling_ops,
    gen_random_ops,
    gen_stateless_random_ops,
)
from tensorflow.python.ops import gen_stateless_random_ops_v2 as _stateless

from distcheck.adapters.probe.archive import Array
from distcheck.adapters.probe.noise import Distribution, noise
from distcheck.adapters.probe.protocol import DrawLayout, RandomDraw, Shards
from distcheck.adapters.probe.taps.patching import around, call_back
from distcheck.adapters.probe.taps.seeds import OURS
from distcheck.adapters.probe.taps.watch import Watch
from distcheck.adapters.user_code.location import Location

_FOLLOWED: list[tuple[Any, str, str, Distribution]] = [
    (gen_random_ops, "random_uniform", "RandomUniform", "uniform"),
    (gen_random_ops, "random_uniform_int", "RandomUniformInt", "integers"),
    (gen_random_ops, "random_standard_normal", "RandomStandardNormal", "normal"),
    (gen_random_ops, "truncated_normal", "TruncatedNormal", "truncated"),
    (_stateless, "stateless_random_uniform_v2", "StatelessRandomUniformV2", "uniform"),
    (_stateless, "stateless_random_uniform_int_v2", "StatelessRandomUniformIntV2", "integers"),
    (_stateless, "stateless_random_normal_v2", "StatelessRandomNormalV2", "normal"),
    (_stateless, "stateless_truncated_normal_v2", "StatelessTruncatedNormalV2", "truncated"),
]
"""The module and the name of each function, the op that it makes, and what that draws."""
_NOT_FOLLOWED = {
    gen_random_ops: "random_gamma random_poisson_v2 random_shuffle",
    gen_stateless_random_ops: "stateless_random_binomial stateless_random_poisson "
    "stateless_parameterized_truncated_normal",
    _stateless: "stateless_random_gamma_v3 stateless_shuffle",
    gen_candidate_sampling_ops: "uniform_candidate_sampler log_uniform_candidate_sampler "
    "fixed_unigram_candidate_sampler learned_unigram_candidate_sampler",
}
_NO_REPLICA = -1
_DEVICE_NUMBER = {"dtype": tf.int32, "shape": (), "shared_name": "distcheck_device"}


class Draws:
    def __init__(self, watch: Watch, seed: int) -> None:
        self._watch, self._seed = watch, seed
        self._lock = threading.Lock()
        self._counts: weakref.WeakKeyDictionary[Any, Counter[Any]] = weakref.WeakKeyDictionary()
        self._places: dict[str, Location] = {}
        self._loaded: list[Any] = []
        self._rows: Shards | None = None
        self._worker_devices: list[str] = []
        self._devices: list[str] = []
        self._uniform = gen_random_ops.random_uniform
        for module, name, _, distribution in _FOLLOWED:
            around(module, name, functools.partial(self._draw, distribution))
        for module, names in _NOT_FOLLOWED.items():
            for name in names.split():
                around(module, name, functools.partial(self._note, name))
        around(gen_random_ops, "multinomial", self._categorical)
        around(gen_stateless_random_ops, "stateless_multinomial", self._categorical)
        around(function_def_to_graph, "function_def_to_graph", self._load)

    def follow(self, strategy: Any, local: int) -> None:
        """`local` is the number of replicas in this process."""
        self._local = local
        devices = getattr(strategy.extended, "worker_devices", ())
        self._worker_devices = [_local_name(device) for device in devices]

    def begin(self, rows: Shards, step: int, layouts: dict[str, DrawLayout]) -> None:
        """`rows` are those of this process's replicas."""
        self._rows, self._step, self._layouts = rows, step, layouts
        self._made: dict[str, dict[int, list[tuple[DrawLayout, list[int], int]]]] = defaultdict(
            dict
        )
        self._counts.pop(self, None)

    def end(self) -> dict[str, RandomDraw]:
        """Returns the step's draws. Until the next step begins, none is replaced."""
        self._rows, draws = None, {}
        for key, made in self._made.items():
            layouts, shapes, digests = zip(*(made[r][0] for r in sorted(made)), strict=True)
            draws[key] = RandomDraw(
                location=self._places[key],
                layout=layouts[0],
                shapes=list(shapes),
                digests=list(digests),
                repeated=any(len(times) > 1 for times in made.values()),
            )
        return draws

    def _in_step(self) -> bool:
        """A variable that a step builds gets its initial value as usual."""
        frames = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        return self._watch.stepping and not any(
            "init_ops" in code.co_filename
            or "/initializers/" in code.co_filename
            or code.co_name in ("build", "_variable_call")
            for code in frames
        )

    def _draw(self, distribution: Distribution, op: Any, *args: Any, **kwargs: Any) -> Any:
        drawn = op(*args, **kwargs)
        if not self._in_step():
            return drawn
        bounds = []
        if distribution == "integers":
            given = dict(zip(op.__code__.co_varnames, args, strict=False)) | kwargs
            bounds = [given["minval"], given["maxval"]]
        replica, caller = self._replica(), _caller()
        graph = self if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
        counts = self._counts.setdefault(graph, Counter())
        counts[replica, caller] += 1
        key = f"{caller} {counts[replica, caller]} {drawn.shape.rank} {replica == _NO_REPLICA}"
        self._places.setdefault(key, self._watch.whereabouts.here())
        replace = functools.partial(self._replace, key, distribution, lambda _: replica)
        return self._replaced(drawn, replace, tf.constant(0), bounds)

    def _replica(self) -> int:
        """The number, within this process, of the replica whose code is running."""
        replica = tf.distribute.get_replica_context()
        if not self._watch.running or replica is None:
            return _NO_REPLICA
        return int(tf.get_static_value(replica.replica_id_in_sync_group) or 0) % self._local

    def _replaced(self, drawn: Any, replace: Any, device: Any, bounds: list[Any]) -> Any:
        # An ordered call could wait for a collective that waits for it. An unordered one is
        # taken for a constant, unless it has an input that changes.
        inputs = [drawn, device, self._uniform([1], tf.float32, seed=1), *bounds]
        (values,) = call_back(replace, inputs, [drawn.dtype], ordered=False)
        values.set_shape(drawn.shape)
        return values

    def _replace(
        self, key: str, distribution: Distribution, replica_on: Any, *inputs: Array
    ) -> Array:
        drawn, device, _, *bounds = map(np.asarray, inputs)
        if self._rows is None:
            return drawn
        replica = replica_on(int(device))
        rows = self._rows[replica] if replica != _NO_REPLICA else []
        usual = DrawLayout(kind="rows" if rows and drawn.shape[:1] == (len(rows),) else "shared")
        layout = self._layouts.get(key, usual)
        with self._lock:
            made = layout, list(drawn.shape), zlib.crc32(drawn.tobytes())
            self._made[key].setdefault(replica, []).append(made)
        seed = [self._seed, self._step, zlib.crc32(key.encode())]
        return noise(distribution, drawn, bounds, layout, rows, seed)

    def _categorical(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        """Draws the classes anew, from uniform numbers that can be followed."""
        drawn = op(*args, **kwargs)
        if not self._in_step():
            return drawn
        logits = tf.cast(args[0] if args else kwargs["logits"], tf.float64)
        bounds = tf.cumsum(tf.nn.softmax(logits), 1)[:, :-1]
        points = tf.random.uniform(tf.shape(drawn), dtype=tf.float64)
        return tf.ensure_shape(tf.searchsorted(bounds, points, "right", drawn.dtype), drawn.shape)

    def _note(self, source: str, op: Any, *args: Any, **kwargs: Any) -> Any:
        if self._in_step():
            self._watch.mark_chance(source)
        return op(*args, **kwargs)

    def _load(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Rewrites a function of a SavedModel. It is never traced, so its device tells who runs."""
        graph = original(*args, **kwargs)
        if sys._getframe(2).f_code.co_name != "load_function_def_library":
            return graph
        followed = {op: distribution for _, _, op, distribution in _FOLLOWED}
        for op in [op for op in graph.get_operations() if op.type in followed]:
            if "seed" in op.node_def.attr and op.get_attr("seed") == OURS:
                for name in ("seed", "seed2"):  # The set-up has saved it, and left it unseeded.
                    op._set_attr(name, tf.compat.v1.AttrValue(i=0))
            self._number_devices()
            self._loaded.append(graph.outer_graph)  # That is what keeps a callback alive.
            key, distribution = f"loaded {len(self._loaded)}", followed[op.type]
            self._places[key] = self._watch.whereabouts.here()
            drawn, users = op.outputs[0], op.outputs[0].consumers()
            replace = functools.partial(self._replace, key, distribution, self._replica_on)
            with graph.as_default():
                handle = tf.raw_ops.VarHandleOp(**_DEVICE_NUMBER)
                device = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.int32)
                bounds = list(op.inputs[-2:]) if distribution == "integers" else []
                values = self._replaced(drawn, replace, device, bounds)
            for user in users:
                for index in [i for i, given in enumerate(user.inputs) if given is drawn]:
                    user._update_input(index, values)
        return graph

    def _number_devices(self) -> None:
        """Gives every device a variable of one name, which holds the device's number."""
        with context.eager_mode():
            for device in [] if self._devices else tf.config.list_logical_devices():
                with tf.device(device.name):
                    handle = tf.raw_ops.VarHandleOp(**_DEVICE_NUMBER)
                    tf.raw_ops.AssignVariableOp(resource=handle, value=len(self._devices))
                self._devices.append(_local_name(device.name))

    def _replica_on(self, device: int) -> int:
        name = self._devices[device]
        return self._worker_devices.index(name) if name in self._worker_devices else 0


def _local_name(device: str) -> str:
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type}:{spec.device_index or 0}"


def _caller() -> str:
    """The name of the function that asks TensorFlow for a draw. It is the same on both sides.

    What Keras 2 calls `random_normal` is `normal` in Keras 3.
    """
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    outside = (
        code.co_name
        for code in codes
        if "/tensorflow/python/" not in code.co_filename and "/probe/taps/" not in code.co_filename
    )
    return next(outside, "").removeprefix("tf__").removeprefix("random_")
