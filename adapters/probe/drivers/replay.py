"""A script's loop around `strategy.run`: its recorded calls, played again on other batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from distcheck.adapters.errors import BadProgram
from distcheck.adapters.probe.drivers.loop import LoopDriver
from distcheck.adapters.probe.finders.statements import StepStatements
from distcheck.adapters.probe.protocol import Fact, LoopStart, Stage
from distcheck.adapters.probe.stages import Stages
from distcheck.adapters.probe.taps.calls import CallTap, RecordedCall
from distcheck.adapters.probe.taps.iterators import (
    DataSource,
    is_from_input_function,
    provenance_of,
    sources_in,
)

_HOW = "strategy.experimental_distribute_dataset or strategy.distribute_datasets_from_function"


def of_calls(
    stages: Stages, tap: CallTap, calls: list[RecordedCall], start: LoopStart
) -> LoopDriver:
    used = [source for call in calls for source in call.sources]
    sources = _checked(stages, used, [leaf for call in calls for leaf in call.leaves])
    in_graph = any(call.effects.reads for call in calls)

    def play(batches: tuple[Any, ...]) -> Any:
        given = dict(zip(sources, batches, strict=True))
        produced: dict[DataSource | int, Any] = dict(given.items())
        with tap.playing(given, inlines=lambda effects: bool(effects.reads)):
            for call in calls:
                args, kwargs = call.with_leaves([_current(leaf, produced) for leaf in call.leaves])
                produced[call.number] = call.function(*args, **kwargs)
        return produced.get(calls[-1].number)

    loop = _loop(stages, sources, start, tf.function(play, autograph=False) if in_graph else play)
    loop.stage.trains = any(call.effects.updates for call in calls)
    return loop


def of_statements(stages: Stages, statements: StepStatements) -> LoopDriver:
    """Is for a script that updates its weights in Python, with what its replicas return."""
    inputs = {name: value for name, value in statements.inputs.items() if sources_in(value)}
    sources = _checked(stages, [*statements.sources], tf.nest.flatten(list(inputs.values())))
    run = statements.compiled()

    def play(batches: tuple[Any, ...]) -> None:
        produced: dict[DataSource | int, Any] = dict(zip(sources, batches, strict=True))
        run(tf.nest.map_structure(lambda leaf: _current(leaf, produced), inputs))

    return _loop(stages, sources, statements.start, play)


def _loop(
    stages: Stages, sources: list[DataSource], start: LoopStart, step: Callable[[Any], Any]
) -> LoopDriver:
    datasets = [source.dataset for source in sources]
    stage = Stage(
        location=stages.location,
        has_input_function=any(map(is_from_input_function, datasets)),
        loop_start=start,
    )
    return LoopDriver(
        stages.strategy, stages.taps, stage, datasets, lambda given: step(next(given))
    )


def step_of(recent: Sequence[RecordedCall]) -> list[RecordedCall]:
    """The latest call, after those whose results it is given.

    If they have no data, as in a GAN's second half, all calls on the same batch belong to it.
    """
    last = recent[-1]
    same_batch = list(
        {call.number: call for call in recent if call.batches_read == last.batches_read}.values()
    )
    needed = {last.number}
    for call in reversed(same_batch):
        if call.number in needed:
            needed |= {
                provenance.producer
                for provenance in call.provenances
                if isinstance(provenance.producer, int)
            }
    calls = [call for call in same_batch if call.number in needed]
    if any(call.sources for call in calls):
        return calls
    first = next((call.number for call in same_batch if call.sources), last.number)
    return [call for call in same_batch if call.number >= first or call.number in needed]


def _checked(
    stages: Stages, used: list[DataSource | None], arguments: list[Any]
) -> list[DataSource]:
    """Returns each source once, if the step's data can be replaced."""
    sources = list(dict.fromkeys(filter(None, used)))
    if None in used:
        raise BadProgram(
            "its step draws from an iterator that cannot be told from another, or that is made "
            "inside a tf.function. Zip the datasets into one, and distribute that outside"
        )
    program, plain = stages.taps.program, not all(source.is_distributed for source in sources)
    if plain:
        program.note_fact(Fact.UNDISTRIBUTED)
    if not sources or (plain and program.observed.strategies):
        raise BadProgram(
            f"what it passes to `strategy.run` is no batch from {_HOW}, so each replica would get "
            "all of it"
        )
    values = [leaf for leaf in arguments if not isinstance(leaf, tf.Variable)]
    if any(isinstance(v, tf.distribute.DistributedValues) and not provenance_of(v) for v in values):
        raise BadProgram(f"it gives each replica values of its own that do not come from {_HOW}")
    return sources


def _current(leaf: Any, produced: dict[DataSource | int, Any]) -> Any:
    """What takes the place of a recorded argument in this step."""
    provenance = provenance_of(leaf)
    if provenance and provenance.producer in produced:
        return tf.nest.flatten(produced[provenance.producer])[provenance.leaf]
    return leaf
