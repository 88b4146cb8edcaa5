"""Where a fix finds itself, and the sums over replicas that several of them need.

No sum is in float64 unless the model is, since TPUs have none.
"""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import keras
import tensorflow as tf
from keras.src.backend.common.stateless_scope import in_stateless_scope
from tensorflow.python.distribute.mirrored_run import _MirroredReplicaThread

from distcheck.adapters.keras_fixes.support import workers

T = TypeVar("T")

IS_PRETENDING = ContextVar("is_pretending", default=False)
"""Whether the user's code is being run again as on one replica. No fix acts meanwhile."""


def on_one_of_several() -> bool:
    """Whether this code runs on a replica, and there are others."""
    context = tf.distribute.get_replica_context()
    return context is not None and not IS_PRETENDING.get() and context.num_replicas_in_sync > 1


def in_a_shared_step() -> bool:
    """The same, unless Keras is only working out shapes."""
    return on_one_of_several() and not in_stateless_scope()


def replica_count() -> int:
    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def can_meet(fix: str) -> bool:
    """Whether there are other replicas, and they can exchange values here. Warns if they cannot."""
    if not in_a_shared_step():
        return False
    try:
        wait_for_the_others()
    except RuntimeError:
        warn(
            fix,
            "inside a tf.function, tf.cond or tf.while_loop that a step calls, since replicas "
            "cannot exchange values there",
        )
        return False
    return True


def warn(fix: str, where_and_why: str) -> None:
    warnings.warn(f"The Keras fix {fix} has no effect {where_and_why}.", stacklevel=2)


def wait_for_the_others() -> None:
    """Replicas take turns in Python. This adds nothing to a graph."""
    tf.distribute.get_replica_context().merge_call(lambda _: None)


def of_each(value: T) -> list[T]:
    """Returns the Python value that each replica of this process has passed."""
    context = tf.distribute.get_replica_context()

    def collect(strategy: Any, getters: Any) -> Any:
        values = [get() for get in strategy.experimental_local_results(getters)]
        return lambda: values

    # A function passes through whole, where TensorFlow would take a list or a dictionary apart.
    return list(context.merge_call(collect, args=(lambda: value,))())


def total(values: Any) -> Any:
    """The sum over all replicas. Gradients pass through it."""
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


def plain_total(own: Any) -> Any:
    """The sum over all replicas of a small tensor, through which no gradient passes."""
    own = tf.stop_gradient(own)
    return tf.add_n(of_each(own)) if _are_all_here() else total(own)


def _are_all_here() -> bool:
    """Then a replica can read the others' tensors, which costs far less than a collective."""
    return is_a_thread() and workers.count(tf.distribute.get_strategy()) == 1


def is_a_thread() -> bool:
    """On a TPU all replicas are traced as one, in the caller's thread."""
    return isinstance(threading.current_thread(), _MirroredReplicaThread)


def stacked(own: Any, *, with_gradient: bool = False) -> Any:
    """All replicas' values of one shape, along a new first axis."""
    if not with_gradient:
        own = tf.stop_gradient(own)
        if _are_all_here():
            return tf.stack(of_each(own))
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    is_own = tf.equal(tf.range(replica_count()), tf.cast(replica, tf.int32))
    is_own = tf.reshape(is_own, [-1] + [1] * own.shape.rank)
    return total(tf.where(is_own, own, tf.zeros((), own.dtype)))


def for_sums(dtype: Any) -> Any:
    """The dtype in which values of this one are added up."""
    return tf.float64 if dtype == tf.float64 else tf.float32


def ratio(own_sum: Any, own_count: Any) -> Any:
    """The sum over all replicas, divided by their count. It takes one collective."""
    dtype = for_sums(own_sum.dtype)
    both = total(tf.stack([tf.cast(own_sum, dtype), tf.cast(own_count, dtype)]))
    return tf.cast(tf.math.divide_no_nan(both[0], both[1]), own_sum.dtype)


def pooled(
    own_mean: Any, own_variance: Any, own_count: Any, *, with_gradient: bool
) -> tuple[Any, Any]:
    """The mean and the variance of all replicas' values, without squares that could cancel."""
    dtype = for_sums(own_mean.dtype)
    mean, variance, count = (tf.cast(x, dtype) for x in (own_mean, own_variance, own_count))
    counts, means, variances = tf.unstack(
        stacked(
            tf.stack([count * tf.ones_like(mean), mean, variance]), with_gradient=with_gradient
        ),
        axis=1,
    )
    shares = tf.math.divide_no_nan(counts, tf.reduce_sum(counts, 0))
    mean = tf.reduce_sum(shares * means, 0)
    variance = tf.reduce_sum(shares * (variances + tf.square(means - mean)), 0)
    return tf.cast(mean, own_mean.dtype), tf.cast(variance, own_mean.dtype)


def rows_of(batch: Any) -> Any:
    """The first dimension of the first part that has one, or else 1."""
    parts = (part for part in keras.tree.flatten(batch) if getattr(part, "shape", ()) != ())
    return next((tf.shape(part)[0] for part in parts), 1)


@contextlib.contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Each replica is a thread, and so has its own value."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
