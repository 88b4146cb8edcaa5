"""One clause for each generated program. It stands in the area of the method that it calls."""

from __future__ import annotations

from distcheck.adapters.subjects import capabilities as can
from distcheck.conformance.checks.generated.choices import Program, drawn
from distcheck.conformance.checks.generated.combining import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_REDUCE_VARIABLES,
    BATCH_REDUCE_TO,
    GATHER,
    REDUCE,
    REDUCE_TO,
)
from distcheck.conformance.checks.generated.feeding import (
    DATASET,
    DATASET_FUNCTION,
    PIPELINE,
    PIPELINE_FUNCTION,
)
from distcheck.conformance.checks.generated.gradients import (
    ALL_GATHER_GRADIENT,
    ALL_REDUCE_GRADIENT,
)
from distcheck.conformance.checks.generated.passing import (
    COMPOSITE,
    MERGE_CALL,
    RUN,
)
from distcheck.conformance.checks.generated.saving import CHECKPOINT, SAVED_MODEL
from distcheck.conformance.checks.generated.shrinking import verify
from distcheck.conformance.checks.generated.state import CREATION, ON_READ, ON_WRITE, SCATTER
from distcheck.conformance.checks.support.samples import COMMON, FLOATS
from distcheck.conformance.suite.cases import EVERY_MODE, NOT_XLA, ONLY_EAGER, WITH_GRAPH, check
from distcheck.conformance.suite.sources import documented, equivalence
from distcheck.conformance.suite.trial import Trial

PROGRAMS = {
    "run.generated": "RUN",
    "merge_call.generated": "MERGE_CALL",
    "reduce.generated": "REDUCE",
    "reduce_to.generated": "REDUCE_TO",
    "batch_reduce_to.generated": "BATCH_REDUCE_TO",
    "all_reduce.generated": "ALL_REDUCE",
    "all_reduce.generated_gradient": "ALL_REDUCE_GRADIENT",
    "all_reduce.generated_variables": "ALL_REDUCE_VARIABLES",
    "gather.generated": "GATHER",
    "all_gather.generated": "ALL_GATHER",
    "all_gather.generated_gradient": "ALL_GATHER_GRADIENT",
    "creation.generated": "CREATION",
    "scatter.generated": "SCATTER",
    "on_write.generated": "ON_WRITE",
    "on_read.generated": "ON_READ",
    "dataset.generated": "DATASET",
    "dataset_fn.generated": "DATASET_FUNCTION",
    "pipeline.generated": "PIPELINE",
    "pipeline.generated_from_function": "PIPELINE_FUNCTION",
    "composite.generated": "COMPOSITE",
    "checkpoint.generated": "CHECKPOINT",
    "saved_model.generated": "SAVED_MODEL",
}
"""The name of each clause's program, by which the scripts of `distcheck fuzz` import it."""


def _verify(t: Trial, program: Program, dtype: str = "") -> None:
    verify(t, program, drawn(program, (dtype,) if dtype else program.dtypes, t.mode))


@check(
    "run.generated",
    equivalence("Strategy.run"),
    after=["run.nested_args", "run.kwargs", "run.result_shapes"],
    modes=NOT_XLA,
    dtype=COMMON,
)
def run(t: Trial, dtype: str) -> None:
    """Any value that a replica returns from `run` has the same numbers when it is passed back."""
    _verify(t, RUN, dtype)


@check(
    "merge_call.generated",
    equivalence("ReplicaContext.merge_call"),
    after=["merge_call.result", "merge_call.kwargs", "run.generated"],
    needs={can.MERGE_CALL},
    dtype=COMMON,
)
def merge_call(t: Trial, dtype: str) -> None:
    """Any value that `merge_call` is given and returns comes back with the same numbers."""
    _verify(t, MERGE_CALL, dtype)


@check(
    "reduce.generated",
    equivalence("Strategy.reduce"),
    after=["reduce.mean", "reduce.uneven", "reduce.sparse", "run.generated"],
    modes=WITH_GRAPH,
    dtype=COMMON,
)
def reduce(t: Trial, dtype: str) -> None:
    """`reduce` gives the sum or the mean of any value, over the replicas and along any axis."""
    _verify(t, REDUCE, dtype)


@check(
    "reduce_to.generated",
    equivalence("StrategyExtended.reduce_to"),
    after=["reduce_to.mean", "reduce_to.sparse", "run.generated"],
    modes=WITH_GRAPH,
    dtype=COMMON,
)
def reduce_to(t: Trial, dtype: str) -> None:
    """`reduce_to` gives each destination the sum or the mean of any value."""
    _verify(t, REDUCE_TO, dtype)


@check(
    "batch_reduce_to.generated",
    equivalence("StrategyExtended.batch_reduce_to"),
    after=["batch_reduce_to.order", "batch_reduce_to.dense_and_sparse", "reduce_to.generated"],
    modes=WITH_GRAPH,
    dtype=COMMON,
)
def batch_reduce_to(t: Trial, dtype: str) -> None:
    """`batch_reduce_to` gives the sum or the mean of any value, whatever else is in its batch."""
    _verify(t, BATCH_REDUCE_TO, dtype)


@check(
    "all_reduce.generated",
    equivalence("ReplicaContext.all_reduce"),
    after=["all_reduce.dense_and_sparse", "run.generated"],
    needs={can.ALL_REDUCE},
    modes=EVERY_MODE,
    dtype=COMMON,
)
def all_reduce(t: Trial, dtype: str) -> None:
    """`all_reduce` gives every replica the sum or the mean of any value, in any structure."""
    _verify(t, ALL_REDUCE, dtype)


@check(
    "all_reduce.generated_gradient",
    equivalence("ReplicaContext.all_reduce"),
    after=["all_reduce.nested_gradient", "all_reduce.generated"],
    needs={can.ALL_REDUCE},
    dtype=FLOATS,
)
def all_reduce_gradient(t: Trial, dtype: str) -> None:
    """The gradient of any value's `all_reduce` is the `all_reduce` of its result's gradients."""
    _verify(t, ALL_REDUCE_GRADIENT, dtype)


@check(
    "all_reduce.generated_variables",
    equivalence("ReplicaContext.all_reduce"),
    after=["all_reduce.variable", "operand.all_reduce", "all_reduce.generated"],
    needs={can.ALL_REDUCE, can.VARIABLES, can.COPIES},
    modes=ONLY_EAGER,
)
def all_reduce_variables(t: Trial) -> None:
    """In any structure, `all_reduce` takes a variable for the value of this replica's copy."""
    _verify(t, ALL_REDUCE_VARIABLES)


@check(
    "gather.generated",
    documented("Strategy.gather"),
    after=["gather.axis", "gather.uneven", "run.generated"],
    needs={can.GATHER},
)
def gather(t: Trial) -> None:
    """`gather` joins the parts of any dense value along its axis, in the order of the replicas."""
    _verify(t, GATHER)


@check(
    "all_gather.generated",
    documented("ReplicaContext.all_gather"),
    after=["all_gather.axis", "all_gather.uneven", "all_gather.nested", "run.generated"],
    needs={can.ALL_GATHER},
)
def all_gather(t: Trial) -> None:
    """`all_gather` gives every replica the joined parts of any dense value, in any structure."""
    _verify(t, ALL_GATHER)


@check(
    "all_gather.generated_gradient",
    equivalence("ReplicaContext.all_gather"),
    after=["all_gather.gradient", "all_gather.generated"],
    needs={can.ALL_GATHER, can.ALL_REDUCE},
)
def all_gather_gradient(t: Trial) -> None:
    """The gradient of any value's `all_gather` is its own part of the replicas' gradients' sum."""
    _verify(t, ALL_GATHER_GRADIENT)


@check(
    "creation.generated",
    equivalence("Strategy.scope, Strategy.run, tf.Variable"),
    after=["creation.random_start", "creation.like_names"],
    needs={can.VARIABLES},
)
def creation(t: Trial) -> None:
    """Any variable starts with one value on all replicas, wherever and however it is created."""
    _verify(t, CREATION)


@check(
    "scatter.generated",
    equivalence("tf.Variable.scatter_add, tf.VariableAggregation"),
    after=["scatter.aggregated", "scatter.only_first_replica", "reduce_to.generated"],
    needs={can.VARIABLES},
)
def scatter(t: Trial) -> None:
    """Any sparse addition on the replicas changes every copy by the aggregate of their slices."""
    _verify(t, SCATTER)


@check(
    "on_write.generated",
    equivalence("tf.VariableAggregation"),
    after=["on_write.sum", "on_write.mean", "on_write.only_first_replica", "run.generated"],
    needs={can.VARIABLES},
    modes=NOT_XLA,
    dtype=COMMON,
)
def on_write(t: Trial, dtype: str) -> None:
    """Any assignment changes every copy alike, and that of the replicas by their aggregate."""
    _verify(t, ON_WRITE, dtype)


@check(
    "on_read.generated",
    equivalence("tf.VariableSynchronization"),
    after=["on_read.sum", "on_read.mean", "on_read.only_first_replica", "run.generated"],
    needs={can.VARIABLES, can.COPIES},
    modes=NOT_XLA,
    dtype=COMMON,
)
def on_read(t: Trial, dtype: str) -> None:
    """Any assignment changes only the replica's own copy, and a read across replicas aggregates."""
    _verify(t, ON_READ, dtype)


@check(
    "dataset.generated",
    equivalence("Strategy.experimental_distribute_dataset"),
    after=["dataset.short", "dataset.structure"],
    needs={can.DATASETS},
)
def dataset(t: Trial) -> None:
    """At each step the replicas together hold the next global batch of any column, unchanged."""
    _verify(t, DATASET)


@check(
    "dataset_fn.generated",
    equivalence("Strategy.distribute_datasets_from_function"),
    after=["dataset_fn.partial_step"],
    needs={can.DATASETS},
)
def dataset_function(t: Trial) -> None:
    """No row of any column is lost, also if a dataset of unknown length ends within a step."""
    _verify(t, DATASET_FUNCTION)


@check(
    "pipeline.generated",
    equivalence("Strategy.experimental_distribute_dataset"),
    after=["pipeline.after_batching"],
    needs={can.TENSORFLOW, can.DATASETS},
    modes=ONLY_EAGER,
)
def pipeline(t: Trial) -> None:
    """Each step has the pipeline's next batch, however that is made and whatever comes after."""
    _verify(t, PIPELINE)


@check(
    "pipeline.generated_from_function",
    equivalence("Strategy.distribute_datasets_from_function"),
    after=["dataset_fn.partial_batch"],
    needs={can.TENSORFLOW, can.DATASETS},
    modes=ONLY_EAGER,
)
def pipeline_from_function(t: Trial) -> None:
    """Each step has one batch for each replica, however the function's pipeline makes them."""
    _verify(t, PIPELINE_FUNCTION)


@check(
    "composite.generated",
    equivalence("Strategy.run, ReplicaContext.merge_call"),
    after=["composite.args", "composite.merge_call"],
    needs={can.TENSORFLOW, can.MERGE_CALL},
)
def composite(t: Trial) -> None:
    """Any ragged or sparse tensor passes through `run` and `merge_call` unchanged."""
    _verify(t, COMPOSITE)


@check(
    "checkpoint.generated",
    equivalence("tf.train.Checkpoint"),
    after=["checkpoint.save", "checkpoint.restore", "on_write.generated"],
    needs={can.TENSORFLOW},
    modes=ONLY_EAGER,
    dtype=COMMON,
)
def checkpoint(t: Trial, dtype: str) -> None:
    """Any restored variable has the saved value on every replica, and aggregates updates."""
    _verify(t, CHECKPOINT, dtype)


@check(
    "saved_model.generated",
    equivalence("tf.saved_model.load"),
    after=["saved_model.save", "on_write.generated"],
    needs={can.TENSORFLOW},
    modes=ONLY_EAGER,
    dtype=COMMON,
)
def saved_model(t: Trial, dtype: str) -> None:
    """Any variable that is loaded in the scope has the saved value, and aggregates updates."""
    _verify(t, SAVED_MODEL, dtype)
