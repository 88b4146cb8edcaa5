"""Keeps a program on the subject's strategy and devices, whatever it asks TensorFlow for."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute.distribute_lib import StrategyBase
from tensorflow.python.distribute.failure_handling import failure_handling_util
from tensorflow.python.distribute.values import DistributedVariable

from distcheck.adapters.patches import Patch
from distcheck.adapters.probe.taps.patching import AliasedPatch, Declarations, Replacement, Tap
from distcheck.adapters.probe.taps.program_state import ProgramState

_REMOTE_RESOLVERS = ("TPU", "GCE", "Kubernetes", "Slurm")
_ONE_WORKER = {"worker": ["127.0.0.1:0"]}


class _NoCluster:
    """A stub for a resolver that would ask a metadata server or a scheduler."""

    task_type = task_id = None

    def master(self, *args: Any, **kwargs: Any) -> str:
        return ""

    get_master = master

    def cluster_spec(self) -> Any:
        return tf.train.ClusterSpec(_ONE_WORKER)

    def num_accelerators(self, *args: Any, **kwargs: Any) -> dict[str, int]:
        return {}


class _NoPreemption:
    """A stub for a preemption handler or watcher, which would ask a metadata server where it is."""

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


def _nothing(first: Any, /, *args: Any, **kwargs: Any) -> None:
    pass


class PreemptionStubs(Tap):
    """The tap that keeps preemption handlers from probing the cloud, in a subject's factory too."""

    def patches(self) -> Declarations:
        experimental = tf.distribute.experimental
        for cls in (experimental.PreemptionCheckpointHandler, experimental.PreemptionWatcher):
            yield Replacement(cls, "__new__", staticmethod(lambda *_, **__: _NoPreemption()))
        yield Patch(failure_handling_util, "on_gcp", _nothing)


class ClusterStubs(Tap):
    """The tap that has every strategy class return the subject, and ignores changes to devices."""

    def __init__(self, program: ProgramState, strategy: Any) -> None:
        self._program, self._strategy = program, strategy

    def patches(self) -> Declarations:
        # The default strategy is made on first use, which must come before `__new__` is replaced.
        default = type(tf.distribute.get_strategy().extended)
        yield Replacement(default, "worker_devices", ("/device:CPU:0",))
        yield Replacement(StrategyBase, "__new__", staticmethod(self._new_strategy))
        yield Replacement(StrategyBase, "__deepcopy__", lambda strategy, memo: strategy)
        resolvers, no_cluster = tf.distribute.cluster_resolver, lambda *_, **__: _NoCluster()
        for prefix in _REMOTE_RESOLVERS:
            resolver = getattr(resolvers, f"{prefix}ClusterResolver")
            yield Replacement(resolver, "__new__", staticmethod(no_cluster))
        yield Replacement(resolvers.TPUClusterResolver, "connect", staticmethod(no_cluster))
        ignored = [
            (tf.config, "experimental_connect_to_cluster"),
            (tf.config, "experimental_connect_to_host"),
            (tf.config, "set_logical_device_configuration"),
            (tf.config, "set_visible_devices"),
            (tf.config.experimental, "set_memory_growth"),
            (tf.config.threading, "set_inter_op_parallelism_threads"),
            (tf.config.threading, "set_intra_op_parallelism_threads"),
            (tf.compat.v1, "reset_default_graph"),  # By it, `clear_session` would leave the scope.
            (tf.tpu.experimental, "initialize_tpu_system"),
            (tf.tpu.experimental, "shutdown_tpu_system"),
        ]
        for module, name in ignored:
            yield AliasedPatch(module, name, _nothing)

    def strategy_patches(self, strategy: Any) -> Declarations:
        if isinstance(strategy, StrategyBase):  # Python initialises what `__new__` returns.
            yield Replacement(type(strategy), "__init__", _nothing)

    def _new_strategy(self, cls: type, *args: Any, **kwargs: Any) -> Any:
        self._program.observed.strategies.append(cls.__name__.removesuffix("V2"))
        return self._strategy


class MirroredHandleTap(Tap):
    """The tap that lets a loop without `strategy.run` take gradients in the subject's scope.

    That is needed only to get past such a loop, on the way to a later stage.
    """

    def __init__(self, is_searching: Callable[[], bool]) -> None:
        self._is_searching = is_searching

    def patches(self) -> Declarations:
        yield Patch(DistributedVariable, "handle", self._handle)

    def _handle(self, original: Any, variable: Any) -> Any:
        if self._is_searching() and tf.distribute.get_replica_context() is None:
            return variable._get_on_device_or_primary().handle
        return original(variable)


def describe_cluster(strategy: Any) -> None:
    """Tells the program of its cluster. A subject of one process is the only worker."""
    alone = {"cluster": _ONE_WORKER, "task": {"type": "worker", "index": 0}}
    os.environ.setdefault("TF_CONFIG", json.dumps(alone))
    if getattr(strategy, "cluster_resolver", None) is None:
        resolvers = tf.distribute.cluster_resolver
        configured = resolvers.TFConfigClusterResolver()
        strategy.extended._cluster_resolver = resolvers.SimpleClusterResolver(
            configured.cluster_spec(), task_type=configured.task_type, task_id=configured.task_id
        )
