"""Keeps a program on the subject's strategy and devices, whatever it asks TensorFlow for."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute.failure_handling import failure_handling_util
from tensorflow.python.distribute.values import DistributedVariable

from distcheck.adapters.probe.taps.patching import around, around_everywhere
from distcheck.adapters.probe.taps.watch import Watch

_REMOTE_RESOLVERS = ("TPU", "GCE", "Kubernetes", "Slurm")
_ONE_WORKER = {"worker": ["127.0.0.1:0"]}


class _NoCluster:
    """Takes the place of a resolver that would ask a metadata server or a scheduler."""

    task_type = task_id = None

    def master(self, *args: Any, **kwargs: Any) -> str:
        return ""

    get_master = master

    def cluster_spec(self) -> Any:
        return tf.train.ClusterSpec(_ONE_WORKER)

    def num_accelerators(self, *args: Any, **kwargs: Any) -> dict[str, int]:
        return {}


class _NoPreemption:
    """Takes the place of a handler or a watcher, which would ask a metadata server where it is."""

    preemption_message = None
    total_run_calls = 0

    def run(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.total_run_calls += 1
        return step(*args, **kwargs)

    def watch_preemption_scope(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def save_checkpoint_if_preempted(self, *args: Any, **kwargs: Any) -> None:
        pass

    _save_checkpoint_if_preempted = block_until_worker_exit = save_checkpoint_if_preempted


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def for_preemption() -> None:
    """Unlike the others, these stand in for a subject's factory too."""
    experimental = tf.distribute.experimental
    for cls in (experimental.PreemptionCheckpointHandler, experimental.PreemptionWatcher):
        cls.__new__ = staticmethod(lambda *_, **__: _NoPreemption())
    around(failure_handling_util, "on_gcp", _nothing)


def for_the_cluster(strategy: Any, watch: Watch) -> None:
    _hand_over(strategy, watch)
    _describe_cluster(strategy)
    for prefix in _REMOTE_RESOLVERS:
        resolver = getattr(tf.distribute.cluster_resolver, f"{prefix}ClusterResolver")
        resolver.__new__ = resolver.connect = staticmethod(lambda *_, **__: _NoCluster())
    config, tpu = tf.config, tf.tpu.experimental
    settled = [
        config.experimental_connect_to_cluster,
        config.experimental_connect_to_host,
        config.set_logical_device_configuration,
        config.set_visible_devices,
        config.experimental.set_memory_growth,
        config.threading.set_inter_op_parallelism_threads,
        config.threading.set_intra_op_parallelism_threads,
        tf.compat.v1.reset_default_graph,  # Keras's `clear_session` would leave the scope by it.
        tpu.initialize_tpu_system,
        tpu.shutdown_tpu_system,
    ]
    around_everywhere(dict.fromkeys(settled, _nothing))


def for_mirrored_handles(is_wanted: Callable[[], bool]) -> None:
    """Lets a loop without `strategy.run` take gradients in the subject's scope, to be passed."""
    own = DistributedVariable.handle.fget

    def handle(variable: Any) -> Any:
        outside = is_wanted() and tf.distribute.get_replica_context() is None
        return variable._get_on_device_or_primary().handle if outside else own(variable)

    DistributedVariable.handle = property(handle)


def _describe_cluster(strategy: Any) -> None:
    """A subject of one process is the only worker of its cluster."""
    alone = {"cluster": _ONE_WORKER, "task": {"type": "worker", "index": 0}}
    os.environ.setdefault("TF_CONFIG", json.dumps(alone))
    if getattr(strategy, "cluster_resolver", None) is None:
        resolvers = tf.distribute.cluster_resolver
        told = resolvers.TFConfigClusterResolver()
        strategy.extended._cluster_resolver = resolvers.SimpleClusterResolver(
            told.cluster_spec(), task_type=told.task_type, task_id=told.task_id
        )


def _hand_over(strategy: Any, watch: Watch) -> None:
    """Has every strategy class return `strategy`, under whichever name it was imported."""
    default = tf.distribute.get_strategy()  # It is made on first use, which must come before.

    def ours(cls: type, *args: Any, **kwargs: Any) -> Any:
        watch.observed.strategies.append(cls.__name__.removesuffix("V2"))
        return strategy

    base = tf.distribute.Strategy.__mro__[1]
    base.__new__ = staticmethod(ours)
    base.__deepcopy__ = lambda self, memo: self
    if isinstance(strategy, base):  # Python initialises what `__new__` returns.
        type(strategy).__init__ = _nothing
    type(default.extended).worker_devices = ("/device:CPU:0",)
