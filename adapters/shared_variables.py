"""Variables that the clients of a cluster share by name, in eager TensorFlow.

tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec({"ps": addresses}))
with parameter_server_scope(is_chief, "ps", len(addresses)):
    weights = tf.Variable(tf.zeros([3]), name="weights")
"""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

# TensorFlow exports no way to make a variable from a handle.
from tensorflow.python.ops import handle_data_util, resource_variable_ops

__all__ = ["SharedVariable", "parameter_server_scope"]

_POLL_SECONDS = 0.05


class SharedVariable(resource_variable_ops.BaseResourceVariable):  # type: ignore[misc]
    """One `name` on one `device` is one storage for every client, as long as its server runs.

    With `initialize`, the storage is set to `initial_value`. Without, that gives only the shape
    and dtype, and the call waits up to `timeout` seconds for another client to initialise it.
    A clash with the stored shape or dtype is a ValueError, and changes nothing.
    """

    def __init__(
        self,
        initial_value: Any = None,
        *,
        name: str,
        device: str,
        dtype: Any = None,
        trainable: bool = True,
        constraint: Callable[[Any], Any] | None = None,
        initialize: bool = True,
        timeout: float = 60.0,
    ) -> None:
        if initial_value is None:
            raise ValueError(f"{name} needs an initial value, for its shape and dtype")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"the constraint of {name} must be callable")
        if not name or name.startswith("_"):
            raise ValueError(f"a shared name must not be empty or begin with _, as {name!r} does")
        with tf.init_scope():
            if not tf.executing_eagerly():
                raise RuntimeError("SharedVariable needs eager execution")
            given = initial_value() if callable(initial_value) else initial_value
            initial = tf.convert_to_tensor(given, dtype)
            with tf.device(device):
                handle = _attach(name, device, initial, initialize, timeout)
        super().__init__(
            trainable=trainable,
            shape=initial.shape,
            dtype=initial.dtype,
            handle=handle,
            constraint=constraint,
            name=name,
            unique_id=f"{handle.device}/{name}",
            handle_name=name,
            in_graph_mode=False,
        )


def _attach(name: str, device: str, initial: Any, initialize: bool, timeout: float) -> Any:
    ops = tf.raw_ops
    handle = ops.VarHandleOp(dtype=initial.dtype, shape=initial.shape, shared_name=name)
    # Soft placement would quietly make a private variable of one on a server that is not there.
    wanted, found = map(tf.DeviceSpec.from_string, (device, handle.device))
    if wanted.job not in (None, found.job) or wanted.task not in (None, found.task):
        raise ValueError(f"there is no device {device}: connect to its cluster first")
    deadline = time.monotonic() + timeout
    while not (exists := bool(ops.VarIsInitializedOp(resource=handle))) and not initialize:
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"nobody initialised {name} on {device} within {timeout:g} s: is the chief "
                "running, and does it create the same variables in the same order?"
            )
        time.sleep(_POLL_SECONDS)
    if exists:
        try:
            stored = tf.shape(ops.ReadVariableOp(resource=handle, dtype=initial.dtype)).numpy()
        except tf.errors.InvalidArgumentError:
            raise ValueError(f"{name} on {device} is not {initial.dtype.name}") from None
        if initial.shape != stored:
            raise ValueError(f"{name} on {device} has shape {stored.tolist()}, not {initial.shape}")
    if initialize:
        ops.AssignVariableOp(resource=handle, value=initial)
        bool(ops.VarIsInitializedOp(resource=handle))  # Remote ops are queued: wait for it.
    handle._handle_data = handle_data_util.create_handle_data(initial.shape, initial.dtype)
    return handle


@contextmanager
def parameter_server_scope(
    is_chief: bool, ps_job_name: str, num_ps_tasks: int, *, timeout: float = 60.0
) -> Iterator[None]:
    """Makes each `tf.Variable` inside a `SharedVariable`, on the tasks of a job in turn.

    The chief initialises them, and every other client waits for it. Variables that have one name,
    or none, are told apart by their order, so all clients must create them in the same order.
    """
    if num_ps_tasks < 1:
        raise ValueError(f"num_ps_tasks must be at least 1, not {num_ps_tasks}")
    tasks = itertools.cycle(range(num_ps_tasks))
    uses: Counter[str] = Counter()

    def create(_: Any, **options: Any) -> SharedVariable:
        name = options.get("name") or "Variable"
        uses[name] += 1
        return SharedVariable(
            options.get("initial_value"),
            name=name if uses[name] == 1 else f"{name}:{uses[name]}",
            device=f"/job:{ps_job_name}/task:{next(tasks)}",
            dtype=options.get("dtype"),
            trainable=options.get("trainable") is not False,
            constraint=options.get("constraint"),
            initialize=is_chief,
            timeout=timeout,
        )

    with tf.variable_creator_scope(create):
        yield
