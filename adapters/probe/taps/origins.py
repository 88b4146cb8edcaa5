"""Notes where the program makes its layers, losses, metrics, optimizers and datasets."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.probe.taps.patching import around, in_each_keras
from distcheck.adapters.probe.taps.watch import Watch
from distcheck.adapters.probe.taps.whereabouts import Origin, is_of_the_user, live, users_stack
from distcheck.adapters.user_code import expressions
from distcheck.adapters.user_code.location import Location

_OF_COMPILE = ("loss", "metrics", "optimizer")


class Origins:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self.compilations: dict[int, Origin] = {}
        """By the id of the model, the latest last."""
        self.distributing: set[tuple[str, str]] = set()
        """The file and the name of each function of the user's that enters a strategy's scope."""
        self._batchings: dict[int, tuple[Any, Location]] = {}
        in_each_keras(self._install)
        around(tf.data.Dataset, "batch", self._batch)
        around(tf.data.Dataset, "shuffle", self._shuffle)
        around(tf.data.Dataset, "shard", self._shard)

    def follow(self, strategy: Any) -> None:
        around(type(strategy), "scope", self._scope)
        around(type(strategy), "distribute_datasets_from_function", self._distribute)

    def _install(self, keras: Any) -> None:
        optimizers = keras.optimizers
        sorts = {
            keras.layers.Layer: "layer",
            keras.losses.Loss: "loss",
            keras.metrics.Metric: "metrics",
            optimizers.Optimizer: "optimizer",
        } | ({} if hasattr(keras, "ops") else {optimizers.legacy.Optimizer: "optimizer"})
        for cls, sort in sorts.items():
            around(cls, "__init__", functools.partial(self._initialise, sort))
        around(keras.Model, "compile", self._compile)
        optimizers.schedules.LearningRateSchedule.__new__ = staticmethod(self._new_schedule)

    def _initialise(self, sort: str, original: Any, thing: Any, *args: Any, **kwargs: Any) -> None:
        self.note(thing, sort)
        original(thing, *args, **kwargs)

    def _new_schedule(self, cls: type, *args: Any, **kwargs: Any) -> Any:
        schedule: Any = object.__new__(cls)
        self.note(schedule, "schedule")
        self._watch.mark(Fact.SCHEDULE, self._watch.whereabouts.of(schedule))
        return schedule

    def note(self, thing: Any, sort: str) -> None:
        frames = list(live())
        # A class of the user's comes to its base's constructor through its own.
        own = [
            f for f in frames if f.f_code.co_name == "__init__" and f.f_locals.get("self") is thing
        ]
        frames = frames[frames.index(own[-1]) + 1 :] if own else frames
        first = next((n for n, frame in enumerate(frames) if is_of_the_user(frame)), len(frames))
        stack = users_stack(frames)
        by_keras = sort in _OF_COMPILE and any(
            frame.f_code.co_filename.endswith(("trainer.py", "training.py", "compile_utils.py"))
            for frame in frames[:first]
        )
        if by_keras and self.compilations:
            stack = next(reversed(self.compilations.values())).stack
        origin = Origin(thing, sort, stack, tf.distribute.has_strategy(), by_keras)
        self._watch.whereabouts.origins[id(thing)] = origin

    def _compile(self, original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        frames = [frame for frame in live() if is_of_the_user(frame)]
        own = [
            f for f in frames if f.f_code.co_name == "compile" and f.f_locals.get("self") is model
        ]
        stack = users_stack(frame for frame in frames if frame not in own)
        self.compilations.pop(id(model), None)
        scoped = tf.distribute.has_strategy()
        self.compilations[id(model)] = Origin(model, "model", stack, scoped, by_keras=False)
        return original(model, *args, **kwargs)

    def _scope(self, original: Any, strategy: Any) -> Any:
        if frame := next(filter(is_of_the_user, live()), None):
            self.distributing.add((frame.f_code.co_filename, frame.f_code.co_name))
        return original(strategy)

    def _distribute(self, original: Any, strategy: Any, *args: Any, **kwargs: Any) -> Any:
        if spot := expressions.of_function(args[0] if args else kwargs["dataset_fn"]):
            self._watch.mark(Fact.INPUT_FUNCTION, spot)
        return original(strategy, *args, **kwargs)

    def _batch(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        dataset = original(*args, **kwargs)
        if spot := _direct_caller():
            self._batchings[id(dataset)] = dataset, spot.at("batch_size")
        return dataset

    def batching_of(self, data: Any) -> Location:
        """The user's last call of `batch` that has led to a dataset."""
        while isinstance(data, tf.data.Dataset):
            if id(data) in self._batchings:
                return self._batchings[id(data)][1]
            data = next(iter(data._inputs()), None)
        return Location()

    def _shuffle(self, original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        seed = args[1] if len(args) > 1 else kwargs.get("seed")
        if seed is None and context.global_seed() is None and (spot := _direct_caller()):
            self._watch.mark(Fact.UNSEEDED_SHUFFLE, spot)
        return original(dataset, *args, **kwargs)

    def _shard(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if spot := _direct_caller():
            self._watch.mark(Fact.SHARDS, spot)
        return original(*args, **kwargs)


def _direct_caller() -> Location:
    """The spot that has called a tapped function, if it is the user's."""
    frames = (frame for frame in live() if "/probe/taps/" not in frame.f_code.co_filename)
    frame = next(frames, None)
    return expressions.of_frame(frame) if frame and is_of_the_user(frame) else Location()
