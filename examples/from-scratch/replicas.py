"""Runs a function on each replica. The replicas are threads that take turns."""

import collections
import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.distribute.distribute_utils import regroup, select_replica
from tensorflow.python.eager.context import eager_mode
from tensorflow.python.ops.summary_ops_v2 import _summary_state

Function = Callable[..., Any]


class Pause(NamedTuple):
    """A replica has reached a `merge_call`, or its end if there is no `merge_fn`."""

    value: Any
    merge_fn: Function | None = None
    name_scope: str = ""
    is_eager: bool = False
    variable_scope: Any = None


class Replica(tf.distribute.ReplicaContext):
    def __init__(self, strategy: Any, index: int, variables: dict[str, list[Any]]) -> None:
        super().__init__(strategy, index)
        self._index, self._variables = index, variables
        self._created: collections.Counter[str] = collections.Counter()
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # TensorFlow keeps all this for each thread, so the replica must take it from its caller.
        self._graph, self._is_eager = tf.compat.v1.get_default_graph(), tf.executing_eagerly()
        self._creators = list(self._graph._variable_creator_stack)
        self._summary_state = dict(vars(_summary_state))
        self._name_scope = tf.get_current_name_scope()
        self._variable_scope = tf.compat.v1.get_variable_scope()

    def start(self, fn: Function, args: Any, kwargs: Any) -> Pause:
        self._thread = threading.Thread(target=self._main, args=(fn, args, kwargs))
        self._thread.start()
        return _receive(self._outbox)

    def resume(self, result: Any) -> Pause:
        self._inbox.put(result)
        return _receive(self._outbox)

    def stop(self) -> None:
        """Unwinds the replica, if it still waits in a `merge_call`."""
        self._inbox.put(SystemExit())
        self._thread.join()

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        # A tensor that is the same object on all replicas would be gathered only once.
        return super().all_gather(tf.nest.map_structure(tf.identity, value), axis, options)

    def _merge_call(self, merge_fn: Function, args: Any, kwargs: Any) -> Any:
        if tf.compat.v1.get_default_graph() is not self._graph:
            raise RuntimeError("merge_call cannot be used in a nested tf.function or control flow")
        scope, is_eager = tf.get_current_name_scope(), tf.executing_eagerly()
        variable_scope = tf.compat.v1.get_variable_scope()
        self._outbox.put(Pause((args, kwargs), merge_fn, scope, is_eager, variable_scope))
        return _receive(self._inbox)

    def _main(self, fn: Function, args: Any, kwargs: Any) -> None:
        try:
            with self._callers_state(), self, tf.variable_creator_scope(self._share_variable):
                result = fn(*args, **kwargs)
            self._outbox.put(Pause(result))
        except BaseException as error:
            self._outbox.put(error)

    @contextlib.contextmanager
    def _callers_state(self) -> Iterator[None]:
        with (
            self._graph.as_default(),
            _eager_if(self._is_eager),
            tf.device(self.strategy.extended.worker_devices[self._index]),
            tf.compat.v1.variable_scope(
                self._variable_scope, reuse=self._index > 0, auxiliary_name_scope=False
            ),
            _name_scope(self._name_scope),
            tf.name_scope(f"replica_{self._index}") if self._index else contextlib.nullcontext(),
        ):
            self._graph._variable_creator_stack = self._creators
            vars(_summary_state).update(self._summary_state)
            yield

    def _share_variable(self, next_creator: Function, **kwargs: Any) -> Any:
        """The first replica to ask for a variable creates it, and the others get the same one."""
        name = kwargs.get("name") or ""
        if self._created[name] == len(self._variables[name]):
            self._variables[name].append(next_creator(**kwargs))
        self._created[name] += 1
        return self._variables[name][self._created[name] - 1]


def run_on_each(strategy: Any, fn: Function, args: Any, kwargs: Any) -> Any:
    if not tf.executing_eagerly():
        tf.compat.v1.get_default_graph().switch_to_thread_local()
    variables: dict[str, list[Any]] = collections.defaultdict(list)
    replicas = [Replica(strategy, i, variables) for i in range(strategy.num_replicas_in_sync)]
    with contextlib.ExitStack() as cleanup:
        pauses = []
        for i, replica in enumerate(replicas):
            cleanup.callback(replica.stop)
            pauses.append(replica.start(fn, *select_replica(i, (args, kwargs))))
        while True:
            if len({pause.merge_fn is None for pause in pauses}) > 1:
                raise RuntimeError("the replicas have made different numbers of merge_calls")
            first, value = pauses[0], regroup([pause.value for pause in pauses])
            if first.merge_fn is None:
                return value
            with (
                _eager_if(first.is_eager),
                tf.compat.v1.variable_scope(first.variable_scope, auxiliary_name_scope=False),
                _name_scope(first.name_scope),
            ):
                result = first.merge_fn(strategy, *value[0], **value[1])
            pauses = [each.resume(select_replica(i, result)) for i, each in enumerate(replicas)]


def _receive(box: queue.SimpleQueue[Any]) -> Any:
    message = box.get()
    if isinstance(message, BaseException):
        raise message
    return message


def _eager_if(condition: bool) -> Any:
    return eager_mode() if condition else contextlib.nullcontext()


def _name_scope(name: str) -> Any:
    """Enters a scope by its full name."""
    return tf.name_scope(f"{name}/" if name else "")
