"""A script's loop around `strategy.run`: its recorded calls, played again on other batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from distcheck.adapters.errors import BadProgram
from distcheck.adapters.probe.drivers.loop import Loop
from distcheck.adapters.probe.finders.statements import Statements
from distcheck.adapters.probe.protocol import Fact, LoopStart, Stage
from distcheck.adapters.probe.stages import Stages
from distcheck.adapters.probe.taps.calls import Call, Calls
from distcheck.adapters.probe.taps.data import Source, is_piped, origin_of, sources_in

_HOW = "strategy.experimental_distribute_dataset or strategy.distribute_datasets_from_function"


def of_calls(stages: Stages, tap: Calls, calls: list[Call], site: LoopStart) -> Loop:
    found = [source for call in calls for source in call.sources]
    sources = _checked(stages, found, [leaf for call in calls for leaf in call.leaves])
    in_graph = any(call.behaviour.reads for call in calls)

    def play(batches: tuple[Any, ...]) -> Any:
        given = dict(zip(sources, batches, strict=True))
        made: dict[Source | int, Any] = dict(given.items())
        with tap.playing(given, inlines=lambda behaviour: bool(behaviour.reads)):
            for call in calls:
                args, kwargs = call.with_leaves([_current(leaf, made) for leaf in call.leaves])
                made[call.number] = call.function(*args, **kwargs)
        return made.get(calls[-1].number)

    loop = _loop(stages, sources, site, tf.function(play, autograph=False) if in_graph else play)
    loop.stage.trains = any(call.behaviour.updates for call in calls)
    return loop


def of_statements(stages: Stages, found: Statements) -> Loop:
    """Is for a script that updates its weights in Python, with what its replicas return."""
    inputs = {name: value for name, value in found.inputs.items() if sources_in(value)}
    sources = _checked(stages, [*found.sources], tf.nest.flatten(list(inputs.values())))
    run = found.compiled()

    def play(batches: tuple[Any, ...]) -> None:
        made: dict[Source | int, Any] = dict(zip(sources, batches, strict=True))
        run(tf.nest.map_structure(lambda leaf: _current(leaf, made), inputs))

    return _loop(stages, sources, found.site, play)


def _loop(
    stages: Stages, sources: list[Source], site: LoopStart, step: Callable[[Any], Any]
) -> Loop:
    datasets = [source.dataset for source in sources]
    stage = Stage(
        location=stages.line, has_input_function=any(map(is_piped, datasets)), loop_start=site
    )
    return Loop(stages.strategy, stages.taps, stage, datasets, lambda given: step(next(given)))


def step_of(recent: Sequence[Call]) -> list[Call]:
    """The latest call, after those whose results it is given.

    If they have no data, as in a GAN's second half, all calls on the same batch belong to it.
    """
    last = recent[-1]
    same_batch = list({call.number: call for call in recent if call.draws == last.draws}.values())
    needed = {last.number}
    for call in reversed(same_batch):
        if call.number in needed:
            needed |= {origin.maker for origin in call.origins if isinstance(origin.maker, int)}
    calls = [call for call in same_batch if call.number in needed]
    if any(call.sources for call in calls):
        return calls
    first = next((call.number for call in same_batch if call.sources), last.number)
    return [call for call in same_batch if call.number >= first or call.number in needed]


def _checked(stages: Stages, found: list[Source | None], arguments: list[Any]) -> list[Source]:
    """Returns each source once, if the step's data can be replaced."""
    sources = list(dict.fromkeys(filter(None, found)))
    if None in found:
        raise BadProgram(
            "its step draws from an iterator that cannot be told from another, or that is made "
            "inside a tf.function. Zip the datasets into one, and distribute that outside"
        )
    watch, plain = stages.taps.watch, not all(source.is_distributed for source in sources)
    if plain:
        watch.mark(Fact.UNDISTRIBUTED)
    if not sources or (plain and watch.observed.strategies):
        raise BadProgram(
            f"what it passes to `strategy.run` is no batch from {_HOW}, so each replica would get "
            "all of it"
        )
    values = [leaf for leaf in arguments if not isinstance(leaf, tf.Variable)]
    if any(isinstance(v, tf.distribute.DistributedValues) and not origin_of(v) for v in values):
        raise BadProgram(f"it gives each replica values of its own that do not come from {_HOW}")
    return sources


def _current(leaf: Any, made: dict[Source | int, Any]) -> Any:
    """What takes the place of a recorded argument in this step."""
    origin = origin_of(leaf)
    if origin and origin.maker in made:
        return tf.nest.flatten(made[origin.maker])[origin.leaf]
    return leaf
