"""What is left to ask of a strategy whose `run` acts once, on global values."""

import numpy as np

from distcheck.conformance import Trial, check

EAGER = ["eager"]


def shards(t: Trial):
    """Returns two rows for each replica: as NumPy arrays, and as one distributed value."""
    rows = [np.array([[1, 2], [4, 8]], "float32") * 16**r for r in range(t.replicas)]
    return rows, t.strategy.experimental_distribute_values_from_function(
        lambda context: t.tf.constant(rows[context.replica_id_in_sync_group])
    )


@check("mesh.run", "Strategy.run", modes=EAGER)
def run(t: Trial) -> None:
    """An elementwise function gives each replica the result for its own rows."""
    rows, value = shards(t)
    t.expect(t.run(lambda x: x * 3, value), [part * 3 for part in rows])


@check("mesh.reduce", "Strategy.reduce", after=["mesh.run"], op=["sum", "mean"], axis=[None, 0])
def reduce(t: Trial, op: str, axis: int | None) -> None:
    """`reduce` combines the replicas' results, and their rows too if it is given axis 0."""
    rows, value = shards(t)
    got = t.evaluate(lambda: t.strategy.reduce(op, t.launch(lambda x: x + 0, value), axis))
    t.expect(got, getattr(np, op)(rows if axis is None else np.concatenate(rows), 0))


@check("mesh.gather", "Strategy.gather", after=["mesh.run"], modes=EAGER)
def gather(t: Trial) -> None:
    """`gather` joins the replicas' rows in order."""
    rows, value = shards(t)
    t.expect(t.evaluate(lambda: t.strategy.gather(value, 0)), np.concatenate(rows))


@check("mesh.update", "Strategy.scope, tf.Variable", after=["mesh.run"])
def update(t: Trial) -> None:
    """A variable that is updated with the sum of a batch gets the rows of all replicas."""
    rows, value = shards(t)
    total = t.variable([0.0, 0.0], aggregation="sum")
    t.evaluate(
        lambda: t.launch(lambda x: total.assign_add(t.tf.reduce_sum(x, 0)) + 0, value) and None
    )
    t.expect(t.fetch(total), np.concatenate(rows).sum(0))
