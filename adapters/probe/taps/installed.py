"""All the taps that watch a step, installed before any of the user's code is imported."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from distcheck.adapters.probe.protocol import Load, Settings
from distcheck.adapters.probe.taps import (
    arithmetic,
    merging,
    own_fixes,
    replica_count,
    stand_ins,
    trackers,
)
from distcheck.adapters.probe.taps.batch_norm import BatchNorm
from distcheck.adapters.probe.taps.draws import Draws
from distcheck.adapters.probe.taps.gradients import Gradients
from distcheck.adapters.probe.taps.keras import Keras
from distcheck.adapters.probe.taps.ops import Ops
from distcheck.adapters.probe.taps.origins import Origins
from distcheck.adapters.probe.taps.pieces import Pieces
from distcheck.adapters.probe.taps.seeds import Seeds
from distcheck.adapters.probe.taps.variables import Variables
from distcheck.adapters.probe.taps.versions import Versions
from distcheck.adapters.probe.taps.watch import Watch


class Taps:
    def __init__(self, settings: Settings, rank: int) -> None:
        """Runs no op, since a subject's factory may still want to configure the devices."""
        self.watch = watch = Watch()
        self.variables = Variables(watch)
        self.gradients = Gradients(watch, self.variables)
        self.draws = Draws(watch, settings.seed)
        self.keras = Keras(watch, self.gradients)
        self.batch_norm = BatchNorm(watch)
        self.origins = Origins(watch)
        self.ops = Ops(watch, self.variables)
        self.pieces = Pieces(watch, self.variables) if settings.across_versions else None
        self._versions = Versions(self.variables) if settings.across_versions else None
        merging.install(watch)
        arithmetic.install(watch)
        stand_ins.for_preemption()
        trackers.switch_off()
        tf.debugging.disable_traceback_filtering()
        self.seeds = Seeds(watch, settings.seed, rank)

    def follow(self, strategy: Any, load: Load) -> None:
        """Adds those that need the strategy, once it is up."""
        self.one_device = tf.distribute.OneDeviceStrategy("/cpu:0")  # Later, none can be made.
        stand_ins.for_the_cluster(strategy, self.watch)
        own_fixes.install(self.watch, has_effect=load.own_fixes)
        self.watch.follow(strategy)
        self.batch_norm.synchronise = load.synchronise
        self.origins.follow(strategy)
        for tap in self.draws, self.ops:
            tap.follow(strategy, strategy.num_replicas_in_sync // load.processes)
        if load.baseline:
            replica_count.install(self.watch, load.replicas, load.per_replica_batch_sizes)

    def classify_variables(self) -> None:
        self.variables.classify(self.keras.owners(), self.keras.variables)
        if self._versions:
            self._versions.rekey(self.gradients.optimizers)
