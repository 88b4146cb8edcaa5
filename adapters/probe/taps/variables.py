"""Finds every variable that a program makes, and reads and writes their copies."""

from __future__ import annotations

import contextlib
import re
import sys
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute.values import DistributedVariable
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from distcheck.adapters.probe.archive import Array, distinct, storable
from distcheck.adapters.probe.protocol import Fact, Kind
from distcheck.adapters.probe.taps.patching import around
from distcheck.adapters.probe.taps.watch import Watch
from distcheck.adapters.probe.taps.whereabouts import users_stack
from distcheck.adapters.user_code.frames import calling_line
from distcheck.adapters.user_code.location import Location

_RANDOM_STATES = ("seed_generator_state", "StateVar")


@dataclass(eq=False)
class Tracked:
    variable: Any
    label: str = ""
    kind: Kind = Kind.IGNORED
    """Is known once it has been classified."""
    made_at: str = ""
    """The user's line, if the variable has no name."""
    stack: list[Location] = field(default_factory=list)
    """The user's frames when it was made, the innermost first."""
    in_scope: bool = False
    set_at: Location = field(default_factory=Location)
    """The user's last assignment to it outside a step."""
    key: str = ""
    """The same on both sides, although names and the order of creation are not."""
    parts: list[Any] = field(default_factory=list)
    """The variables that the strategy made for it."""
    initial: Array | None = None
    """Is kept if each replica may come to have its own value."""

    @property
    def name(self) -> str:
        return str(self.variable.name).rpartition(":")[0].rpartition("/")[2]

    @property
    def on_read(self) -> bool:
        return bool(self.variable.synchronization == tf.VariableSynchronization.ON_READ)

    @property
    def copies(self) -> list[Any]:
        return list(getattr(self.variable, "values", None) or [self.variable])

    def read(self) -> list[Array]:
        """Returns the value, or each copy's if they should be equal and are not."""
        if self.on_read and not self.variable.trainable:
            return [storable(self.variable.read_value())]
        # While a view of its memory exists, TensorFlow does not change a variable in place.
        return distinct([storable(copy.value()._numpy()) for copy in self.copies])

    def write(self, value: Array, *, first_process: bool) -> None:
        summed = self.on_read and self.variable.aggregation == tf.VariableAggregation.SUM
        tensor = tf.constant(value.astype(self.variable.dtype.as_numpy_dtype, copy=False))
        for number, copy in enumerate(self.copies):
            holds_all = first_process and not number
            given = tf.zeros_like(tensor) if summed and not holds_all else tensor
            copy.assign(given, read_value=False)


class Variables:
    """Sees creation itself, so that slots and lazily built variables are found like any other."""

    def __init__(self, watch: Watch) -> None:
        self.tracked: list[Tracked] = []
        self.untrained: dict[Tracked, Array] = {}
        """Values from before the first step, where that is taken before the probe can ask."""
        self._watch = watch
        self._by_part: dict[int, Tracked] = {}
        self._nested = threading.local()
        around(type(tf.Variable), "__call__", self._create)

    def _create(self, original: Any, cls: type, *args: Any, **kwargs: Any) -> Any:
        if (parts := getattr(self._nested, "parts", None)) is not None:
            parts.append(original(cls, *args, **kwargs))
            return parts[-1]
        if cls not in (tf.Variable, tf.compat.v1.Variable) and not _is_a_copy(cls):
            return original(cls, *args, **kwargs)
        parts = self._nested.parts = []
        try:
            variable = original(cls, *args, **kwargs)
        finally:
            self._nested.parts = None
        if not self.find(variable):  # Every replica is handed the first one's.
            self._track(Tracked(variable, parts=[variable, *parts]))
        return variable

    def _track(self, found: Tracked) -> None:
        for copy in found.copies:  # Those of a copied variable were made first, one by one.
            if (earlier := self._by_part.get(id(copy))) and earlier.variable is copy:
                self.tracked.remove(earlier)
        found.parts += found.copies
        found.made_at = str(calling_line()) if found.name == "Variable" else ""
        found.stack, found.in_scope = users_stack(), tf.distribute.has_strategy()
        self.tracked.append(found)
        self._by_part.update({id(part): found for part in found.parts})
        if self._watch.stepping and found.variable.trainable:
            self._watch.mark(Fact.BUILDS_IN_STEP)
        if found.on_read:
            with tf.init_scope(), contextlib.suppress(tf.errors.OpError):  # As below.
                found.initial = found.copies[0].numpy()
        if self._watch.stepping and tf.executing_eagerly():
            self.untrained[found] = storable(found.copies[0].numpy())

    def keep_untrained(self) -> None:
        with tf.init_scope():
            for found in self.tracked:
                # One that is made in a graph has no value until that has been traced.
                with contextlib.suppress(tf.errors.OpError):
                    self.untrained[found] = storable(found.copies[0].numpy())

    def find(self, thing: Any) -> Tracked | None:
        """Looks through Keras's wrappers, and from a copy to its variable."""
        own = getattr(thing, "__dict__", {})  # Asked for what it lacks, a variable reads itself.
        inner = (own.get(name) for name in ("_value", "_variable"))
        found = (self._by_part.get(id(candidate)) for candidate in (thing, *inner))
        return next(filter(None, found), None)

    def classify(self, owners: Iterable[tuple[Kind, str, Any]], paths: Iterable[Any]) -> None:
        """Gives each variable its kind and key. An owner is a kind, a name and its variables."""
        claims: dict[Tracked | None, tuple[Kind, str]] = {}
        for kind, owner, variables in owners:
            for variable in variables:
                claims.setdefault(self.find(variable), (kind, owner))
        labels = {self.find(variable): variable.path for variable in paths}
        shapes = [found.variable.shape for found in self.tracked if found.variable.trainable]
        keys: Counter[str] = Counter()
        names: Counter[str] = Counter()
        for found in self.tracked:
            variable = found.variable
            usual = Kind.WEIGHT if variable.trainable else Kind.STATE
            kind, owner = claims.get(found, (usual, re.sub(r"_\d+$", "", found.name)))
            kind = Kind.PRIVATE if kind is Kind.STATE and _is_private(found, shapes) else kind
            found.kind = kind if _is_comparable(found) else Kind.IGNORED
            sort = f"{found.kind.value} {owner} {variable.dtype.name} {variable.shape}"
            label = labels.get(found) or str(variable.name).rpartition(":")[0]
            label = f"the variable of {Path(found.made_at).name}" if found.made_at else label
            keys[sort] += 1
            names[label] += 1
            found.key = f"{sort} {keys[sort]}"
            found.label = label if names[label] == 1 else f"{label} #{names[label]}"

    def having(self, *kinds: Kind) -> list[Tracked]:
        return [found for found in self.tracked if found.kind in kinds]


def _is_a_copy(cls: type) -> bool:
    """A copy, or one from a pickle, is made by its own class. So are TensorFlow's own helpers."""
    caller = sys._getframe(3).f_code
    wanted = caller.co_name == "__deepcopy__" or "/tensorflow/python/" not in caller.co_filename
    return wanted and (cls is ResourceVariable or issubclass(cls, DistributedVariable))


def _is_private(found: Tracked, weight_shapes: list[Any]) -> bool:
    """Whether each replica is meant to have its own value, as in a gradient accumulator."""
    aggregation, shape = found.variable.aggregation.name, found.variable.shape
    like_a_weight = bool(shape.rank) and shape in weight_shapes
    return found.on_read and (
        aggregation == "NONE" or (aggregation == "ONLY_FIRST_REPLICA" and like_a_weight)
    )


def _is_comparable(found: Tracked) -> bool:
    dtype = found.variable.dtype
    numeric = dtype.is_floating or dtype.is_integer or dtype.is_bool or dtype.is_complex
    return numeric and not found.name.startswith(_RANDOM_STATES)


class Private:
    """The history of the private variables, which one side cannot take from the other."""

    def __init__(self, variables: list[Tracked]) -> None:
        """They start afresh: what a loop has gathered in them before its first update is lost."""
        self._before = [
            (copy, copy.numpy() if found.initial is None else found.initial)
            for found in variables
            for copy in found.copies
        ]
        self._after = self._before
        self._step, self._taken = 0, False

    def restore(self, step: int) -> None:
        """A step may be taken many times. The next begins where the first of those ended."""
        if step != self._step:
            self._step, self._before, self._taken = step, self._after, False
        for copy, value in self._before:
            copy.assign(tf.cast(value, copy.dtype))

    def note_step(self) -> None:
        if not self._taken:
            self._after, self._taken = [(copy, copy.numpy()) for copy, _ in self._before], True

    def changes(self, found: Tracked) -> list[Array]:
        """Returns how far the step has moved each replica's copy."""
        return [
            np.subtract(storable(copy.numpy()), storable(before), dtype=np.float64)
            for copy, before in self._before
            if any(copy is own for own in found.copies)
        ]
