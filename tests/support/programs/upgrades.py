"""Programs for `equiv --against`. `tf.keras` is Keras 2 in the old environment."""

import numpy as np
import tensorflow as tf

keras = tf.keras
layers = keras.layers
IS_NEW = hasattr(keras, "ops")
FIRST = tf.VariableAggregation.ONLY_FIRST_REPLICA


def rows(*shape, count=24):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(count, *shape)).astype("float32")
    return x, generator.normal(size=(count, 1)).astype("float32")


def program(*middle, optimizer="adam", loss="mse", shape=(6,), **options):
    model = keras.Sequential([keras.Input(shape), *middle, layers.Dense(1)])
    model.compile("sgd", loss)  # As before fine-tuning. Keras 2 makes some variables each time.
    model.compile(optimizer, loss, **options)
    return model, tf.data.Dataset.from_tensor_slices(rows(*shape)).batch(8)


def plain():
    return program(layers.Dense(8, "relu"), layers.Dense(8, "tanh"), metrics=["mae"])


def images():
    middle = [layers.Conv2D(4, 3), layers.DepthwiseConv2D(3), layers.LayerNormalization()]
    optimizer = keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(0.01, 20))
    return program(*middle, layers.Flatten(), optimizer=optimizer, shape=(6, 6, 2))


def arrays_with_dropout():
    model, _ = program(layers.Dense(32), layers.Dropout(0.3), optimizer="sgd")
    return model, rows(6), {"batch_size": 8}


def sequences():
    optimizer = keras.optimizers.RMSprop(momentum=0.5, centered=True)
    middle = layers.Bidirectional(layers.GRU(3, return_sequences=True)), layers.LSTM(3)
    return program(*middle, optimizer=optimizer, shape=(4, 3))


def own_loop():
    model, data = program(layers.Dense(4, "relu"))
    optimizer = keras.optimizers.Adamax()
    optimizer.build(model.trainable_variables)

    def step(batch):
        with tf.GradientTape() as tape:  # Too large on the replicas, in both environments.
            loss = tf.reduce_mean((model(batch[0]) - batch[1]) ** 2)
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    return step, data


def scalar_loss_and_clipping():
    def loss(labels, predictions):
        return tf.reduce_mean((labels - predictions) ** 2)  # <- update-scale

    optimizer = keras.optimizers.SGD(0.1, clipnorm=0.5)  # <- clipping
    return program(layers.Dense(4), optimizer=optimizer, loss=loss)


def lions_rate():
    optimizer = keras.optimizers.Lion()  # <- default
    return program(optimizer=optimizer)


def penalty():
    penalised = layers.Dense(4, kernel_regularizer=keras.regularizers.l1_l2())  # <- default
    return program(penalised)


def hard_sigmoid():
    first = layers.Dense(4, "relu")
    second = layers.Dense(4, "hard_sigmoid")  # <- computation
    return program(first, second)


def own_hard_sigmoid():
    return program(layers.Dense(4, lambda x: tf.clip_by_value(0.2 * x + 0.5, 0.0, 1.0)))


def flat_labels(shape=(-1,)):
    model, data = program()
    optimizer = keras.optimizers.SGD()
    error = keras.losses.MeanSquaredError("sum")  # <- computation

    def step(batch):
        with tf.GradientTape() as tape:
            loss = error(tf.reshape(batch[1], shape), model(batch[0])) / 8
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    return step, data


def shaped_labels():
    return flat_labels((-1, 1))


def old_argument():
    optimizer = keras.optimizers.Adam(lr=0.01)  # <- fails
    return program(optimizer=optimizer)


def other_start():
    spread = keras.initializers.RandomNormal(stddev=0.05 if IS_NEW else 0.5)
    wide = layers.Dense(16, kernel_initializer=spread)  # <- initial-values
    return program(wide)


def other_model():
    return program(layers.Dense(4, use_bias=IS_NEW))


def other_state():
    model, data = program()
    optimizer = keras.optimizers.SGD()
    count = tf.Variable(1.0, False, name="new" if IS_NEW else "old", aggregation=FIRST)

    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(batch[0]) ** 2) / count.assign_add(1.0)
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    return step, data


def fewer_rows():
    model, data = program()
    return model, data.take(2 if IS_NEW else 3)
