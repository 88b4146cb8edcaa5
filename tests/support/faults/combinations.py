"""Faults that need several things at once, and that only generated programs catch."""

from faults.patching import fault, tf


@fault("saved_model.generated", "extended._create_variable")
def loaded_scalars_sum_their_updates(original, creator, **kwargs):
    if kwargs.get("initial_value") is None and not tf.TensorShape(kwargs["shape"]).rank:
        kwargs["aggregation"] = tf.VariableAggregation.SUM
    return original(creator, **kwargs)


@fault("composite.generated", "extended._call_for_each_replica")
def ragged_int64_passes_through_float32(original, fn, args, kwargs):
    def narrowed(value):
        if isinstance(value, tf.RaggedTensor) and value.dtype == tf.int64:
            return tf.cast(tf.cast(value, tf.float32), tf.int64)
        return value

    return original(lambda *a, **k: tf.nest.map_structure(narrowed, fn(*a, **k)), args, kwargs)


@fault("pipeline.generated", "extended._experimental_distribute_dataset")
def padded_batches_are_batched_again(original, dataset, options):
    if type(dataset).__name__ == "_PaddedBatchDataset":
        dataset = dataset.unbatch().batch(1)
    return original(dataset, options)


@fault("pipeline.generated_from_function", "extended._distribute_datasets_from_function")
def batches_of_unknown_rank_are_refused(original, dataset_fn, options):
    def checked(context):
        dataset = dataset_fn(context)
        for spec in tf.nest.flatten(dataset.element_spec):
            spec.shape.as_list()
        return dataset

    return original(checked, options)
