"""Taps the gradients of a step: where a tape returns them, and where an optimizer uses them.

An optimizer is tapped in its update rule, after aggregation, clipping and unscaling. There the
baseline can also be handed the subject's gradient. Its update must then be the same to
the last digits, which Adam's would not be for two gradients that differ only by rounding.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from distcheck.adapters.probe.archive import Archive, Array, distinct, storable
from distcheck.adapters.probe.protocol import Fact, Kind, key_of
from distcheck.adapters.probe.taps.patching import around, call_back
from distcheck.adapters.probe.taps.variables import Tracked, Variables
from distcheck.adapters.probe.taps.watch import Watch

_UPDATE_RULES = ("update_step", "_resource_apply_dense")
_SPARSE_RULE = "_resource_apply_sparse_duplicate_indices"

Gradient = list[Array]
"""Its values alone, or the values and the indices of some rows."""
_Sum = tuple[Tracked, int | None]
"""A variable's gradient, or with a number, a term of the loss that leads to it."""


class Gradients:
    def __init__(self, watch: Watch, variables: Variables) -> None:
        self._watch, self._variables = watch, variables
        self._inside = threading.local()
        self._lock = threading.Lock()
        self.optimizers: list[Any] = []
        self.updated_by: dict[Tracked, int] = {}
        self.begin(None, taping=False)
        around(tf.GradientTape, "gradient", self._tap_tape)
        around(tf.compat.v1.train.Optimizer, "__init__", self.tap_new_optimizer)

    def begin(self, given: Archive | None, *, taping: bool) -> None:
        """Forgets the last step. The next one uses the gradients in `given` for its updates."""
        self._given, self._taping = given, taping
        self._applied: dict[Tracked, dict[int, list[Gradient]]] = defaultdict(dict)
        self._sums: dict[_Sum, Array] = {}
        self.forced: set[Tracked] = set()

    def tap_new_optimizer(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self.optimizers.append(optimizer)
        taps = dict.fromkeys(_UPDATE_RULES, self._tap_rule) | {_SPARSE_RULE: self._tap_sparse_rule}
        for name in [name for name in taps if hasattr(optimizer, name)] or _UPDATE_RULES:
            around(type(optimizer), name, taps[name])

    def _tap_rule(self, rule: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        found = self._variables.find(args[1]) if len(args) > 1 else None
        if not self._watch.stepping or getattr(self._inside, "rule", False):
            return rule(optimizer, *args, **kwargs)
        if not found:
            if len(args) > 1:
                self._watch.mark(Fact.UNTRACKED_VARIABLE)
            return rule(optimizer, *args, **kwargs)
        gradient = self._through(optimizer, found, id(args[1]), args[0])
        self._inside.rule = True  # A subclass may call its base class's rule.
        try:
            return rule(optimizer, gradient, *args[1:], **kwargs)
        finally:
            self._inside.rule = False

    def _tap_sparse_rule(
        self, rule: Any, optimizer: Any, values: Any, variable: Any, indices: Any, **kwargs: Any
    ) -> Any:
        def joined(optimizer: Any, rows: Any, variable: Any) -> Any:
            return rule(optimizer, rows.values, variable, rows.indices, **kwargs)

        return self._tap_rule(joined, optimizer, tf.IndexedSlices(values, indices), variable)

    def _through(self, optimizer: Any, found: Tracked, copy: int, gradient: Any) -> Any:
        numbers = (n for n, other in enumerate(self.optimizers) if other is optimizer)
        self.updated_by[found] = next(numbers, 0)
        for argument in "clipnorm", "clipvalue", "global_clipnorm":
            if getattr(optimizer, argument, None):
                spot = self._watch.whereabouts.of(optimizer)
                self._watch.mark(Fact.OPTIMIZER_CLIPS, spot.at(argument))
        if type(optimizer).__name__ == "Nadam":
            self._watch.mark(Fact.NADAM)
        pieces = _pieces(gradient)
        if tf.distribute.has_strategy():  # To wait for the tap could deadlock a collective.
            call_back(functools.partial(self._keep, found, copy), pieces, [])
            return gradient
        used = call_back(
            functools.partial(self._use, found, copy), pieces, [p.dtype for p in pieces]
        )
        if len(pieces) == 1:
            return tf.ensure_shape(used[0], pieces[0].shape)
        values = tf.ensure_shape(used[0], [None, *found.variable.shape[1:]])
        return tf.IndexedSlices(values, tf.reshape(used[1], [-1]), gradient.dense_shape)

    def _keep(self, found: Tracked, copy: int, *pieces: Array) -> None:
        gradient = [storable(piece).copy() for piece in pieces]
        with self._lock:
            self._applied[found].setdefault(copy, []).append(gradient)

    def _use(self, found: Tracked, copy: int, *pieces: Array) -> Gradient:
        self._keep(found, copy, *pieces)
        number = len(self._applied[found][copy])
        key = key_of(Kind.ROWS if len(pieces) > 1 else Kind.GRADIENT, found.key, number)
        if not (given := self._given.get(key) if self._given else []):
            return list(pieces)
        self.forced.add(found)
        return [new.astype(own.dtype) for new, own in zip(given, pieces, strict=False)]

    def _tap_tape(
        self, original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        gradients = original(tape, target, sources, *args, **kwargs)
        if not self._watch.stepping:
            return gradients
        pairs = zip(tf.nest.flatten(sources), tf.nest.flatten(gradients), strict=False)
        known = [
            (found, gradient)
            for source, gradient in pairs
            if gradient is not None and (found := self._variables.find(source))
        ]
        parts: dict[_Sum, list[Any]] = {(found, None): _pieces(value) for found, value in known}
        if known and tf.is_tensor(target) and not tf.executing_eagerly():
            for number, (factor, term) in enumerate(_terms(target)):
                if term.op.type == "Sum" and (shape := term.op.inputs[0].shape).rank:
                    self._watch.observed.summed_terms.append((factor, shape[0]))
                parts[known[0][0], number] = [factor * tf.reduce_sum(tf.cast(term, tf.float32))]
        if parts:  # One call for all, since each takes long to trace.
            add = functools.partial(self._add, {key: len(part) for key, part in parts.items()})
            call_back(add, [piece for part in parts.values() for piece in part], [])
        return gradients

    def _add(self, lengths: dict[_Sum, int], *pieces: Array) -> None:
        left = map(storable, pieces)
        with self._lock:
            for key, length in lengths.items() if self._taping else ():
                value = _dense(key[0], list(itertools.islice(left, length)))
                self._sums[key] = self._sums.get(key, 0) + value

    def results(self) -> Iterator[tuple[str, Kind, Tracked, list[Array]]]:
        """Yields the key, the kind, the variable and the arrays of all that the step showed."""
        for found in self._variables.tracked:
            uses = zip(*self._applied.pop(found, {}).values(), strict=False)
            for number, copies in enumerate(uses, 1):
                dense = distinct([_dense(found, copy) for copy in copies])
                yield key_of(Kind.GRADIENT, found.key, number), Kind.GRADIENT, found, dense
                if len(copies[0]) > 1:
                    yield key_of(Kind.ROWS, found.key, number), Kind.ROWS, found, copies[0]
        for (found, term), total in self._sums.items():
            kind = Kind.TAPE if term is None else Kind.TERM
            yield key_of(kind, found.key, term or 0), kind, found, [np.asarray(total)]


def _pieces(gradient: Any) -> list[Any]:
    if isinstance(gradient, tf.IndexedSlices):
        return [gradient.values, gradient.indices]
    return [tf.convert_to_tensor(gradient)]


def _dense(found: Tracked, gradient: Gradient) -> Array:
    if len(gradient) == 1:
        return gradient[0]
    dense = np.zeros(found.variable.shape, gradient[0].dtype)
    np.add.at(dense, gradient[1], gradient[0])
    return dense


def _terms(loss: Any, factor: float = 1.0) -> list[tuple[float, Any]]:
    """Takes a traced loss apart into the terms that add up to it, each with a constant factor."""
    kind, inputs = loss.op.type, list(loss.op.inputs)
    if kind in ("Identity", "Cast") or (kind == "Sum" and inputs[0].op.type == "Pack"):
        return _terms(inputs[0], factor)
    if kind in ("Add", "AddV2", "AddN", "Pack") and all(i.shape.rank == 0 for i in inputs):
        return [term for part in inputs for term in _terms(part, factor)]
    if kind in ("Mul", "RealDiv") and loss.shape.rank == 0:
        left, right = map(tf.get_static_value, inputs)
        if right is not None and (kind == "Mul" or right):
            return _terms(inputs[0], factor * float(right) ** (1 if kind == "Mul" else -1))
        if left is not None and kind == "Mul":
            return _terms(inputs[1], factor * float(left))
    return [(factor, loss)]
