"""A loop without `strategy.run`, whose step is given one: it runs as a replica would run it."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from distcheck.adapters.errors import BadProgram
from distcheck.adapters.probe.drivers.loop import LoopDriver
from distcheck.adapters.probe.finders.statements import ADVICE, StepStatements
from distcheck.adapters.probe.protocol import Fact, LoopStart, Stage
from distcheck.adapters.probe.stages import Stages
from distcheck.adapters.probe.taps.calls import CallTap, RecordedCall
from distcheck.adapters.probe.taps.graphs import Function
from distcheck.adapters.probe.taps.iterators import DataSource, provenance_of


def of_call(stages: Stages, tap: CallTap, call: RecordedCall, start: LoopStart) -> LoopDriver:
    if call.effects.reads:
        raise BadProgram(f"it has no strategy, and reads its data inside a tf.function. {ADVICE}")
    if type(call.function) is not Function:
        raise BadProgram(
            "its step is a loaded graph, which cannot be run as a replica would run it"
        )

    def step(leaves: list[Any]) -> Any:
        args, kwargs = call.with_leaves(leaves)
        return call.function(*args, **kwargs)

    return _loop(
        stages, tap, start, call.leaves, step, traced=not tf.config.functions_run_eagerly()
    )


def of_statements(stages: Stages, tap: CallTap, statements: StepStatements) -> LoopDriver:
    module, inputs = ast.Module(statements.body, []), statements.inputs
    data = {name: value for name, value in inputs.items() if _holds_rows(value)}
    sliced = [node.value for node in ast.walk(module) if isinstance(node, ast.Subscript)]
    whole = [data[node.id] for node in sliced if isinstance(node, ast.Name) and node.id in data]
    if any(_has_rows(value) and not provenance_of(value) for value in whole):
        raise BadProgram(f"it cuts its batch out of the data after it has opened a tape. {ADVICE}")
    run = statements.compiled()

    def step(leaves: list[Any]) -> None:
        run(tf.nest.pack_sequence_as(data, leaves))

    return _loop(stages, tap, statements.start, tf.nest.flatten(data), step, traced=False)


def _has_rows(value: Any) -> bool:
    arrays = (tf.Tensor, tf.RaggedTensor, tf.SparseTensor, np.ndarray)
    return isinstance(value, arrays) and len(value.shape) > 0


def _holds_rows(value: Any) -> bool:
    return any(map(_has_rows, tf.nest.flatten(value)))


def _loop(
    stages: Stages,
    tap: CallTap,
    start: LoopStart,
    leaves: list[Any],
    step: Callable[[list[Any]], Any],
    *,
    traced: bool,
) -> LoopDriver:
    datasets, positions = _data(stages, leaves)

    def on_a_replica(*batches: Any) -> Any:
        parts = [tf.nest.flatten(batch) for batch in batches]
        taken = {index: parts[number][leaf] for index, (number, leaf) in positions.items()}
        return step([taken.get(index, leaf) for index, leaf in enumerate(leaves)])

    def run(batches: tuple[Any, ...]) -> Any:
        # An update cannot be made inside a replica's own tf.function, so that moves outwards.
        with tap.playing({}, inlines=lambda effects: traced):
            return stages.strategy.run(on_a_replica, batches)

    take = tf.function(run, autograph=False) if traced else run
    stage = Stage(location=stages.location, loop_start=start, wrapped_in_run=True)
    return LoopDriver(
        stages.strategy, stages.taps, stage, datasets, lambda given: take(next(given))
    )


def _data(stages: Stages, leaves: list[Any]) -> tuple[list[Any], dict[int, tuple[int, int]]]:
    """Returns datasets, and for each leaf that has rows, its dataset and its place in a batch.

    If any such leaf comes from no dataset, these very arrays are the only batch.
    """
    arrays = {index: leaf for index, leaf in enumerate(leaves) if _has_rows(leaf)}
    provenances = {index: provenance_of(leaf) for index, leaf in arrays.items()}
    drawn = {
        i: (p.producer, p.leaf)
        for i, p in provenances.items()
        if p and isinstance(p.producer, DataSource)
    }
    counts = {arrays[index].shape[0] for index in drawn or arrays}
    if not arrays or (not drawn and len(counts) > 1):
        raise BadProgram(f"it cannot be told which of its step's inputs are the batch. {ADVICE}")
    batch = [index for index, array in arrays.items() if array.shape[0] in counts]
    if batch == list(drawn):
        sources = list(dict.fromkeys(source for source, _ in drawn.values()))
        positions = {
            index: (sources.index(source), leaf) for index, (source, leaf) in drawn.items()
        }
        return [source.dataset for source in sources], positions
    stages.taps.program.note_fact(Fact.ONE_BATCH)
    only = tf.data.Dataset.from_tensors(tuple(arrays[index] for index in batch))
    return [only], {index: (0, leaf) for leaf, index in enumerate(batch)}
