"""Faults in what a replica's thread takes over from the caller of `run`."""

import threading

from faults.patching import fault, tf


def forgetting(original, attribute, value):
    """Starts a replica's thread as if it had not recorded `attribute` of its caller."""
    setattr(original.self, attribute, value)
    original()


@fault("caller.summary_writer", "thread.run")
def the_writer_stays_behind(original):
    forgetting(original, "_summary_writer", None)


@fault("caller.summary_step", "thread.run")
def the_step_stays_behind(original):
    forgetting(original, "_summary_step", None)


@fault("caller.summary_step", "thread.record_thread_local_summary_state")
def the_step_is_read_while_tracing(original):
    original()
    if original.self._summary_step is not None:
        with tf.init_scope():
            original.self._summary_step = tf.convert_to_tensor(original.self._summary_step)


@fault("caller.record_if", "thread.run")
def the_condition_stays_behind(original):
    forgetting(original, "_summary_recording", None)


@fault("caller.summary_afterwards", "extended._call_for_each_replica")
def the_step_is_moved_and_not_copied(original, *args):
    result = original(*args)
    if tf.executing_eagerly() and not isinstance(tf.summary.experimental.get_step(), tf.Variable):
        tf.summary.experimental.set_step(None)
    return result


@fault("caller.name_scope", "thread.run")
def the_name_scope_stays_behind(original):
    replica = original.self.replica_id
    forgetting(original, "_name_scope", f"replica_{replica}/" if replica else "")


@fault("caller.merge_name_scope", "context._merge_call")
def merges_are_named_from_the_root(original, fn, args, kwargs):
    def from_the_root(*a, **k):
        with tf.compat.v1.get_default_graph().name_scope(None):
            return fn(*a, **k)

    return original(from_the_root, args, kwargs)


@fault("caller.variable_scope", "thread.run")
def the_variable_scope_stays_behind(original):
    forgetting(original, "_var_scope", tf.compat.v1.VariableScope(reuse=False))


@fault("caller.merge_variable_scope", "context._merge_call")
def merges_have_no_variable_scope(original, fn, args, kwargs):
    def at_the_root(*a, **k):
        root = tf.compat.v1.VariableScope(reuse=False)
        with tf.compat.v1.variable_scope(root, auxiliary_name_scope=False):
            return fn(*a, **k)

    return original(at_the_root, args, kwargs)


@fault("caller.creator_stack", "context._merge_call")
def replicas_resume_with_the_creators_of_the_first(original, fn, args, kwargs):
    graph, thread = tf.compat.v1.get_default_graph(), threading.current_thread()
    own = graph._variable_creator_stack
    shared = len(thread._variable_creator_stack) + 1
    first = vars(thread.coord).setdefault("creators", own[shared:])
    result = original(fn, args, kwargs)
    own[shared:] = first
    return result


@fault("caller.device_scope", "extended._call_for_each_replica")
def the_callers_device_wins(original, fn, args, kwargs):
    from tensorflow.python.eager import context

    device = context.context().device_name
    if not device:
        return original(fn, args, kwargs)

    def moved(*a, **k):
        with tf.device(device):
            return fn(*a, **k)

    return original(moved, args, kwargs)
