"""Takes the steps that the controller asks for, and saves all that can be seen of them."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from distcheck.adapters.probe import archive, blame, protocol
from distcheck.adapters.probe.archive import Archive, Array, storable
from distcheck.adapters.probe.batches import Feed
from distcheck.adapters.probe.drivers.driver import Driver, Log
from distcheck.adapters.probe.protocol import SHARED, Action, Fact, Kind, Quantity, Scalar
from distcheck.adapters.probe.taps.installed import Taps
from distcheck.adapters.probe.taps.patching import eagerly
from distcheck.adapters.probe.taps.variables import Private, Tracked

_ENDLESS_BATCHES = 200
_SCHEDULE_STEPS = [0, *(3**power for power in range(14))]


class Steps:
    def __init__(
        self, strategy: Any, taps: Taps, driver: Driver, rank: int, processes: int
    ) -> None:
        self._strategy, self._taps, self._driver, self._rank = strategy, taps, driver, rank
        self._variables, self._clustered = taps.variables, processes > 1
        local = strategy.num_replicas_in_sync // processes
        self._mine = slice(rank * local, (rank + 1) * local)
        self._feeds: dict[str, Feed] = {}
        self._fresh_metrics: dict[Tracked, Array] = {}
        self._holding = ""
        """The file whose state the variables now have, if any."""

    def read_data(self, request: protocol.ReadData) -> protocol.DataRead:
        streams: dict[str, protocol.DataPass] = {}
        cardinality = getattr(self._driver.data, "cardinality", 0)
        with contextlib.suppress(tf.errors.OpError):  # A dataset on a remote device cannot say.
            cardinality = cardinality() if callable(cardinality) else cardinality
        endless = bool(cardinality == tf.data.INFINITE_CARDINALITY)

        def read(stream: str, iterator: Any, taken: int | None) -> None:
            training = stream == "train"
            limit = min(request.limit, taken or request.limit)
            if training and endless and request.seconds:
                limit = min(limit, max(request.first, _ENDLESS_BATCHES))
            feed = self._feeds[stream] = Feed(self._strategy, iterator)
            survey = streams[stream] = feed.survey(
                f"{request.prefix}-{stream}-{self._rank}-",
                request.first if training else 1,
                limit,
                None if self._clustered else request.seconds,  # Workers must stop at one batch.
                digesting=training and request.digests,
            )
            survey.has_no_last = (training and endless) or len(survey.sizes) == taken
            for fact in feed.facts():
                self._taps.watch.mark(fact)

        with blame.running_the_program():
            self._driver.read_data(read)
        return protocol.DataRead(streams=streams)

    def _dataset(self, batch: protocol.ShardedBatch) -> Any:
        with blame.running_the_program():  # It goes through the subject's strategy.
            return self._feeds[batch.stream].replay(batch.files, batch.shards, self._mine)

    @contextlib.contextmanager
    def _stepping(self) -> Iterator[None]:
        with (
            self._taps.watch.step(),
            self._taps.seeds.watching_numpy(),
            blame.running_the_program(),
        ):
            yield

    def warm_up(self, request: protocol.WarmUp) -> protocol.WarmedUp:
        variables, dataset = self._variables, self._dataset(request.batch)
        self._taps.classify_variables()
        before = {found: found.read()[0] for found in variables.having(*SHARED)}
        with self._stepping():
            self._driver.warm_up(dataset)
        self._taps.classify_variables()
        before |= variables.untrained
        variables.untrained.clear()
        seen = variables.having(*SHARED, Kind.PRIVATE)
        # One that was made in a graph had no value to be seen before the step.
        before |= {new: storable(new.copies[0].numpy()) for new in seen if new not in before}
        with self._strategy.scope(), blame.running_the_program():
            for metric in self._taps.keras.metrics:
                metric.reset_state()
        self._fresh_metrics = {found: found.read()[0] for found in variables.having(Kind.METRIC)}
        self._private = Private(variables.having(Kind.PRIVATE))
        self._save(request.out, ((f.key, [before[f]]) for f in variables.having(*SHARED)))
        return protocol.WarmedUp(
            variables={found.key: self._describe(found) for found in seen},
            schedules=[_sampled(schedule) for schedule in self._taps.keras.schedules()],
        )

    def rehearse(self, request: protocol.TraceInference) -> protocol.Reply:
        self._holding = ""
        for action in self._driver.stage.actions[1:]:
            with contextlib.suppress(Exception), self._stepping():
                self._driver.run(action, self._dataset(request.batch))
        return protocol.Reply()

    def _describe(self, found: Tracked) -> protocol.Variable:
        return protocol.Variable(
            label=found.label,
            name=found.name,
            kind=found.kind,
            dtype=found.variable.dtype.name,
            on_read=found.on_read,
            aggregation=found.variable.aggregation.name,
            optimizer=self._taps.gradients.updated_by.get(found),
        )

    def _save(self, path: str, items: Iterator[tuple[str, list[Array]]]) -> None:
        with self._strategy.scope():
            archive.write(f"{path}-{self._rank}", items)

    def _values(self, state: Archive, own: dict[str, Scalar]) -> Iterator[tuple[Tracked, Array]]:
        for found in self._variables.having(*SHARED):
            if found.key in own:
                yield found, np.asarray(own[found.key])
            elif values := state.get(found.key):
                yield found, values[0]

    def _enter(self, state: Archive, own: dict[str, Scalar], action: Action = "train") -> None:
        has_it, self._holding = self._holding == str(state.path), ""
        for found, value in self._values(state, own):
            unused = action != "train" and found.kind is Kind.OPTIMIZER and value.ndim
            if found.key in own or not (has_it or unused):
                found.write(value, first_process=not self._rank)
        for found, value in self._fresh_metrics.items():
            found.write(value, first_process=not self._rank)

    def run_callbacks(self, request: protocol.RunCallbacks) -> protocol.CallbacksRan:
        with contextlib.closing(Archive(request.state)) as state:
            self._enter(state, request.own_values)
            self._taps.seeds.reset(f"callbacks {request.epoch} {request.step}")
            ran = self._driver.run_callbacks(request.epoch, request.step)
            now = (
                (f.key, f.read(), before) for f, before in self._values(state, request.own_values)
            )
            self._save(request.out, ((key, new) for key, new, old in now if _moved(new, old)))
        ran.set_at = {found.key: found.set_at for found in self._variables.tracked if found.set_at}
        return ran

    def take_step(self, request: protocol.TakeStep) -> protocol.Stepped:
        taps, known = self._taps, len(self._variables.tracked)
        with contextlib.closing(Archive(request.state)) as state:
            self._enter(state, request.own_values, request.action)
        self._private.restore(request.step)
        dataset = self._dataset(request.batch)
        given = Archive(request.given_gradients) if request.given_gradients else None
        taps.gradients.begin(given, taping=request.with_tape_gradients)
        taps.draws.begin(request.batch.shards[0][self._mine], request.step, request.layouts)
        try:
            if request.recording:
                return self._record(request, dataset)
            with self._stepping(), self._manner(request):
                logs = self._driver.run(request.action, dataset)
        finally:
            draws = taps.draws.end()
            if given:
                given.close()
        if any(found.variable.trainable for found in self._variables.tracked[known:]):
            taps.watch.mark(Fact.UNTRACKED_VARIABLE)
        self._private.note_step()
        quantities: dict[str, Quantity] = {}
        only = None if request.only is None else set(request.only)

        def is_wanted(key: str) -> bool:
            return only is None or key in only

        def seen() -> Iterator[tuple[str, list[Array]]]:
            for key, quantity, arrays in self._quantities(request.action, logs, is_wanted):
                if is_wanted(key):
                    quantities[key] = quantity
                    yield key, arrays

        self._save(request.out, seen())
        self._holding = f"{request.out}-{self._rank}" if only is None else ""
        return protocol.Stepped(quantities=quantities, draws=draws)

    def inspect(self, request: protocol.Inspect) -> protocol.Inspected:
        pieces = self._taps.pieces
        assert pieces
        if step := request.step:
            with pieces.recording() as outputs, eagerly():
                self.take_step(step.model_copy(update={"only": []}))
            self._save(step.out, iter(outputs.items()))
        return protocol.Inspected(components=pieces.described())

    def _record(self, request: protocol.TakeStep, dataset: Any) -> protocol.Stepped:
        with self._taps.ops.recording() as recording, self._stepping():
            self._driver.run(request.action, dataset)
        self._save(request.out, ((str(key), found) for key, found in recording.profiles.items()))
        return protocol.Stepped(quantities={}, ops=recording.ops, is_complete=not recording.error)

    @contextlib.contextmanager
    def _manner(self, request: protocol.TakeStep) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if request.batch_norm_as_written:
                stack.enter_context(eagerly())
                stack.enter_context(self._taps.batch_norm.as_written())
            yield

    def _quantities(
        self, action: Action, logs: Iterator[Log], is_wanted: Callable[[str], bool]
    ) -> Iterator[tuple[str, Quantity, list[Array]]]:
        gradients, training = self._taps.gradients, action == "train"
        for key, kind, found, arrays in gradients.results():
            yield key, self._about(found, kind), arrays
        for found in self._variables.having(*(*SHARED, Kind.PRIVATE) if training else [Kind.STATE]):
            about = self._about(found, found.kind)
            about.used_given_gradient = found in gradients.forced
            private = found.kind is Kind.PRIVATE
            if is_wanted(found.key):
                yield found.key, about, self._private.changes(found) if private else found.read()
        labels: Counter[str] = Counter()
        with blame.running_the_program():  # Its metrics and schedules compute these.
            reported = [*logs, *(self._rates() if training else ())]
        for quantity, arrays, metric in reported:
            if metric is not None:
                written = filter(None, map(self._variables.find, metric.variables))
                quantity.read_from = [found.key for found in written]
                quantity.location = self._taps.watch.whereabouts.of(metric)
            labels[label := quantity.label] += 1
            quantity.label += f" #{labels[label]}" * (labels[label] > 1)
            yield f"{quantity.kind.value} {quantity.label}", quantity, arrays

    def _about(self, found: Tracked, kind: Kind) -> Quantity:
        gradients = self._taps.gradients
        about = Quantity(kind=kind, label=found.label, variable=found.key)
        if (number := gradients.updated_by.get(found)) is not None and kind is Kind.WEIGHT:
            about.location = self._taps.watch.whereabouts.of(gradients.optimizers[number])
        return about

    def _rates(self) -> Iterator[Log]:
        gradients = self._taps.gradients
        for number in sorted(set(gradients.updated_by.values())):
            optimizer = gradients.optimizers[number]
            with contextlib.suppress(AttributeError, TypeError, ValueError):
                label = f"the learning rate of {type(optimizer).__name__}"
                rate = tf.cast(optimizer.learning_rate, tf.float32).numpy()
                variable = self._variables.find(optimizer.learning_rate)
                made = self._taps.watch.whereabouts.of(optimizer)
                spot = (variable and variable.set_at) or made.at(made.argument or "learning_rate")
                yield Log(Quantity(kind=Kind.RATE, label=label, location=spot), [rate])


def _moved(copies: list[Array], before: Array) -> bool:
    return any(not np.array_equal(copy, before.astype(copy.dtype), True) for copy in copies)


def _sampled(schedule: Any) -> list[float]:
    """A schedule of the user's own may want a step of another type, and is then left out."""
    with contextlib.suppress(Exception):
        return [float(schedule(tf.constant(step, tf.int64))) for step in _SCHEDULE_STEPS]
    return []
