"""Faults in `run`, `merge_call` and their contexts."""

import copy

from faults.patching import fault, tf


@fault("run.replica_id", "context.replica_id_in_sync_group")
def every_id_is_zero(original):
    return original() * 0


@fault("run.kwargs", "extended._call_for_each_replica")
def keywords_come_from_replica_zero(original, fn, args, kwargs):
    first = tf.nest.map_structure(lambda x: getattr(x, "_primary", x), kwargs or {})
    return original(fn, args, first)


@fault("run.control_flow", "strategy.run")
def control_flow_is_not_converted(original, fn, *args, **kwargs):
    return original(tf.autograph.experimental.do_not_convert(fn), *args, **kwargs)


@fault("run.replica_id_in_a_branch", "context.replica_id_in_sync_group")
def the_replica_id_is_made_once(original):
    return vars(original.self).setdefault("kept_id", original())


@fault("values.context", "extended._experimental_distribute_values_from_function")
def value_context_counts_one(original, fn):
    context = tf.distribute.experimental.ValueContext
    return original(lambda c: fn(context(c.replica_id_in_sync_group, 1)))


@fault("merge_call.kwargs", "context._merge_call")
def merge_keywords_are_dropped(original, fn, args, kwargs):
    return original(fn, args, {})


@fault("exception.nested", "context._merge_call")
def merge_errors_are_swallowed(original, fn, args, kwargs):
    def guarded(*a, **k):
        try:
            return fn(*a, **k)
        except Exception as error:
            if type(error).__module__ == "builtins":
                raise
            return None

    return original(guarded, args, kwargs)


@fault("summary.replica_zero", "context.__enter__")
def every_replica_writes_summaries(original):
    from tensorflow.python.ops import summary_ops_v2

    original()
    summary_ops_v2._summary_state.is_recording_distribution_strategy = True


@fault("run.python_args", "extended._call_for_each_replica")
def only_tensors_are_passed_as_keywords(original, fn, args, kwargs):
    return original(fn, args, {k: x for k, x in (kwargs or {}).items() if not isinstance(x, float)})


@fault("merge_call.shared_args", "context._merge_call")
def merge_arguments_are_copied(original, fn, args, kwargs):
    return original(fn, [copy.copy(x) if type(x) is object else x for x in args], kwargs)
