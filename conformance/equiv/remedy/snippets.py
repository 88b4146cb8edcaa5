"""The code that several remedies show."""

AVERAGE_LOSS = "    tf.nn.compute_average_loss(per_example_loss, global_batch_size=GLOBAL_BATCH)"
TOTAL = """\
    def total(x):  # Over all replicas. The context is None while Keras builds.
        context = tf.distribute.get_replica_context()
        return context.all_reduce("SUM", x) if context else x"""
REPLICA_COUNT = "tf.distribute.get_strategy().num_replicas_in_sync"
