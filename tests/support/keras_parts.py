"""The losses, metrics, layers and optimizers from which `keras_programs` draws."""

import keras
import tensorflow as tf
from keras import losses, metrics, ops, optimizers

# Labels and predictions have the shape (rows, 3 steps, 2 features).


def replicas():
    return tf.distribute.get_strategy().num_replicas_in_sync


def all_reduce(value):
    return tf.distribute.get_replica_context().all_reduce("SUM", value)


def by_step(y, out):
    return tf.reduce_mean(tf.square(y - out), -1)


def by_row(y, out):
    return tf.reduce_mean(by_step(y, out), -1)


def count(rows):
    return ops.cast(ops.shape(rows)[0], "float32")  # A Python number, if the shape is static.


def in_batch(y, out):
    scores = tf.matmul(y[:, 0], out[:, 0], transpose_b=True)
    return tf.reduce_logsumexp(scores, 1) - tf.linalg.diag_part(scores)


def dice(y, out):
    y, out = tf.sigmoid(y), tf.sigmoid(out)
    return 1 - 2 * tf.reduce_sum(y * out) / (tf.reduce_sum(y) + tf.reduce_sum(out) + 1e-3)


def per_token(y, out):
    kept = tf.cast(y[..., 0] > -0.5, "float32")
    return losses.MeanSquaredError("sum")(y, out, kept) / (1 + tf.reduce_sum(kept))


WITH_ROWS = {
    "by step": by_step,
    "huber": losses.huber,
    "inner without reduction": lambda y, out: losses.MeanAbsoluteError(None)(y, out),
    "centred": lambda y, out: by_step(y, out - tf.reduce_mean(out, 0)),
    "rows and an inner mean": lambda y, out: by_step(y, out) + losses.Huber()(y, out) ** 2,
    "pairs": lambda y, out: tf.reduce_mean(by_step(y[:, None], out[None]), 1),
    "shifted": lambda y, out: by_step(tf.roll(y, 1, 0), out),
    "in-batch rows": lambda y, out: in_batch(y, out)[:, None] * tf.ones(3),
}
MIXING_ROWS = {"centred", "pairs", "shifted", "in-batch rows", "by feature"}
SCALARS = {
    "mean": lambda y, out: tf.reduce_mean(by_step(y, out)),
    "sum": lambda y, out: tf.reduce_sum(by_row(y, out)) / 8,
    "sum over count": lambda y, out: tf.reduce_sum(by_row(y, out)) / count(y),
    "root": lambda y, out: tf.sqrt(tf.reduce_mean(by_step(y, out))),
    "maximum": lambda y, out: tf.reduce_max(by_row(y, out)),
    "dice": dice,
    "in-batch": lambda y, out: tf.reduce_mean(in_batch(y, out)),
    "mean over replicas": lambda y, out: tf.reduce_mean(by_row(y, out)) / replicas(),
    "dice over replicas": lambda y, out: dice(y, out) / replicas(),
    "average loss": lambda y, out: tf.nn.compute_average_loss(by_row(y, out)),
    "average over 8": lambda y, out: tf.nn.compute_average_loss(by_row(y, out), None, 8),
    "all-reduce": lambda y, out: tf.reduce_sum(by_row(y, out)) / all_reduce(count(y)),
    "all-reduced whole": lambda y, out: all_reduce(tf.reduce_sum(by_row(y, out))) / 8,
    "entropy": lambda y, out: tf.reduce_mean(losses.binary_crossentropy(tf.sigmoid(y), out)),
    "inner mean": lambda y, out: tf.sqrt(losses.MeanSquaredError()(y, out)),
    "inner sum": per_token,
    "traced": tf.function(
        lambda y, out: tf.reduce_mean(by_row(y, out)) / replicas(),
        input_signature=[tf.TensorSpec((None, 3, 2))] * 2,
    ),
}
BY_FEATURE = {"by feature": lambda y, out: tf.sqrt(tf.reduce_mean(tf.square(y - out), (0, 1)))}
REDUCTIONS = ["sum_over_batch_size", "sum", "mean", "mean_with_sample_weight", None]


class Loss(losses.Loss):
    def __init__(self, function, reduction):
        super().__init__(name="own", reduction=reduction)
        self.function = function

    def call(self, y, out):
        return self.function(y, out)


METRICS = {
    "mae": lambda: "mae",
    "root": metrics.RootMeanSquaredError,
    "loss object": losses.Huber,
    "summed loss object": lambda: losses.MeanAbsoluteError("sum"),
    **{
        name: lambda name=name: metrics.MeanMetricWrapper((SCALARS | WITH_ROWS)[name], "own")
        for name in ["by step", "centred", "sum", "dice", "maximum", "inner sum", "inner mean"]
    },
}
ADDED = {
    "mean": lambda layer, rows: tf.reduce_mean(tf.square(rows)),
    "sum": lambda layer, rows: tf.reduce_sum(tf.square(rows)) / 50,
    "vector": lambda layer, rows: tf.reduce_sum(tf.square(rows), (1, 2)) / 50,
    "vector over count": lambda layer, rows: tf.reduce_mean(tf.square(rows), (1, 2)) / count(rows),
    "variance": lambda layer, rows: tf.reduce_sum(tf.math.reduce_variance(rows, 0)),
    "loss object": lambda layer, rows: losses.MeanSquaredError()(tf.ones_like(rows), rows),
    "summed loss object": lambda layer, rows: losses.Huber(reduction="sum")(0 * rows, rows) / 50,
    "weights": lambda layer, rows: tf.reduce_sum(tf.square(layer.inner.kernel)),
    "sum times replicas": lambda layer, rows: tf.reduce_sum(tf.square(rows)) * replicas() / 50,
}


class Adds(keras.layers.Layer):
    """Has an inner layer, a penalty on that one's output, and a metric."""

    def __init__(self, penalty):
        super().__init__()
        self.inner, self.seen = keras.layers.Dense(2, "tanh"), metrics.Sum("seen")
        self.penalty, self.supports_masking = penalty, True

    def build(self, shape):
        self.inner.build(shape)

    def call(self, rows):
        rows = self.inner(rows)
        self.add_loss(self.penalty(self, rows))
        self.seen.update_state(tf.ones(tf.shape(rows)[:1]))
        return rows


class Keeps(keras.layers.Layer):
    """Stores a value of each step in a weight."""

    def __init__(self, value, aggregation, how="assign"):
        super().__init__()
        self.how = how
        self.value, self.seeds, self.supports_masking = value, keras.random.SeedGenerator(1), True
        self.kept = self.add_weight((), "zeros", trainable=False, aggregation=aggregation)

    def build(self, shape):
        pass

    def call(self, rows):
        getattr(self.kept, self.how)(self.value(rows, self.seeds))
        return rows


LAYERS = {
    "batch norm": lambda: keras.layers.BatchNormalization(synchronized=True, epsilon=0.5),
    "summed weight": lambda: Keeps(lambda rows, _: tf.reduce_sum(rows), "sum"),
    "running sum": lambda: Keeps(lambda rows, _: tf.reduce_sum(rows), "sum", "assign_add"),
    "drawn weight": lambda: Keeps(lambda _, seeds: keras.random.uniform((), seed=seeds), "none"),
    "penalties": lambda: keras.layers.Dense(2, kernel_regularizer="l2", activity_regularizer="l2"),
    "own activity penalty": lambda: keras.layers.Dense(
        2, activity_regularizer=lambda rows: tf.reduce_sum(tf.reduce_mean(rows, 0) ** 2)
    ),
    "constraint": lambda: keras.layers.Dense(2, kernel_constraint="unit_norm"),
}
OPTIMIZERS = {
    "sgd": lambda **options: optimizers.SGD(0.02, 0.5, **options),
    "adam": lambda **options: optimizers.Adam(0.02, epsilon=0.1, **options),
    "scaled": lambda **options: optimizers.LossScaleOptimizer(optimizers.SGD(0.02, **options), 8.0),
}
CLIPPING = [{}, {}, {"clipnorm": 0.2}, {"global_clipnorm": 0.3}, {"clipvalue": 0.05}]
OPTIONS = [
    {},
    {"weight_decay": 0.5},
    {"gradient_accumulation_steps": 2},
    {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2},
]


class OwnStep(keras.Model):
    """Takes its step as Keras's guide does, and logs the loss as distcheck's manual says."""

    def train_step(self, data):
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            out = self(x, training=True)
            loss = self.compute_loss(x, y, out, weights)
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self.trainable_weights), self.trainable_weights)
        self._loss_tracker.update_state(tf.reduce_sum(loss) * replicas())
        return self.compute_metrics(x, y, out, weights)
