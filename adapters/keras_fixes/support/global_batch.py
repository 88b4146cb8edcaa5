"""Computes what one replica would, by running the user's code on the rows of all replicas."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from distcheck.adapters.keras_fixes.support import origins
from distcheck.adapters.keras_fixes.support.gathering import can_be_gathered, gather, own_place
from distcheck.adapters.keras_fixes.support.own_state import OWN
from distcheck.adapters.keras_fixes.support.pretending import CannotRepeat, Pretence, pretence
from distcheck.adapters.keras_fixes.support.replicas import replica_count, warn

Replace = Callable[[Any], Any]
"""Takes a structure, and returns it with other tensors in place of those that have rows."""
Compute = Callable[[Replace, Pretence], Any]
"""Runs the user's code on its arguments, once they have gone through the first parameter."""

_CLOSE = 0.02
"""A relative tolerance: above the rounding of 16 bits, and far below a factor of 2."""
_LOGITS = "_keras_logits"
_OTHER_SHAPES = "the replicas' rows differ in shape"
_OTHER_USE = (
    "it uses the replica count for more than to divide its result, and may be right as it is"
)
_FOREIGN = "it also uses a tensor of this replica's that is not passed to it"


class GlobalBatch:
    """One run of some code on the global batch. Raises CannotRepeat if there can be none."""

    def __init__(self, compute: Compute, rows: list[Any], local_result: Any) -> None:
        """`local_result` is what the code has given for this replica's own `rows`."""
        if tf.__internal__.get_enclosing_xla_context():
            raise CannotRepeat("XLA needs to know each replica's number of rows in advance")
        if tf.executing_eagerly() and any(tf.is_tensor(kept) for _, kept in OWN.stored.values()):
            raise CannotRepeat("it runs eagerly, and may use a tensor that is stored on a layer")
        self._compute, self._own = compute, with_logits(rows)
        self._doubts: list[tuple[Any, str]] = []
        """Conditions that are known only in the step, each with what it means if it fails."""
        self._rows = self._gather_those_used(local_result)
        masks = map(get_keras_mask, self._own)
        self._masks = [None if mask is None else gather(mask).rows for mask in masks]
        self.result, self.heeds_replicas = self._run(1, lambda tensor: tensor)
        if origins.depends_on_data(self.result, apart_from=[*self._rows, *self._masks]):
            raise CannotRepeat(_FOREIGN)

    def _gather_those_used(self, local_result: Any) -> list[Any]:
        """The others get zeros, which the step never computes, since nothing depends on them."""
        used = self._own
        # Code that reaches behind its arguments in the graph would use them once it cannot.
        if not (tf.executing_eagerly() or origins.depends_on_data(local_result, self._own)):
            ancestors = origins.ancestors(local_result, origins.is_among(self._own))
            used = list(filter(origins.is_among(ancestors), self._own)) or self._own[:1]
        if not used:
            raise CannotRepeat(_FOREIGN)
        gathered = {id(own): gather(own) for own in used}
        self._doubts += [(each.fits, _OTHER_SHAPES) for each in gathered.values()]
        template = gathered[id(used[0])].rows
        return [
            gathered[id(x)].rows if id(x) in gathered else _zeros(x, template) for x in self._own
        ]

    def _run(self, replicas: int, choose_rows: Callable[[Any], Any]) -> tuple[Any, bool]:
        chosen = {
            id(own): choose_rows(rows) for own, rows in zip(self._own, self._rows, strict=True)
        }
        for own, mask in zip(self._own, self._masks, strict=True):
            if mask is not None:
                set_keras_mask(chosen[id(own)], choose_rows(mask))
            if id(logits := getattr(own, _LOGITS, None)) in chosen:
                setattr(chosen[id(own)], _LOGITS, chosen[id(logits)])
        replace = functools.partial(keras.tree.map_structure, lambda x: chosen.get(id(x), x))
        try:
            with pretence(replicas) as current:
                return tf.convert_to_tensor(self._compute(replace, current)), current.heeds_replicas
        except CannotRepeat:
            raise
        except Exception as error:  # It may need this replica's own number of rows.
            raise CannotRepeat(f"it raises {type(error).__name__} on them") from error

    def check_use_of_replicas(self) -> None:
        """Code that uses the replica count or a collective may mean something else on one replica.

        `mean / replicas` returns an Nth of one replica's result, and code that all-reduces its sums
        returns all of it. But `sum / (32 * replicas)` expects a batch that grows, and would be N
        times too large if it were told of one replica. To tell them apart, the code is run on one
        of N equal shares, and on one replica that has all of these.
        """
        if not self.heeds_replicas:
            return
        replicas = replica_count()

        def share(rows: Any) -> Any:
            count = tf.shape(rows)[0] if rows.shape[0] is None else rows.shape[0]
            return tf.stop_gradient(rows[: (count + replicas - 1) // replicas])

        several = self._run(replicas, share)[0]
        one = self._run(1, lambda rows: tf.concat([share(rows)] * replicas, 0))[0]
        if one.shape.is_compatible_with(several.shape):
            is_whole, is_a_share = (_are_close(several * factor, one) for factor in (1, replicas))
            self._doubts.append((is_whole | is_a_share, _OTHER_USE))

    def own_rows_of_result(self, local_result: Any) -> Any:
        """For a result that has the replicas' results one after the other."""
        start, count = own_place(local_result)
        self._doubts.append((tf.equal(count, tf.shape(self.result, tf.int64)[0]), _OTHER_SHAPES))
        return self.result[start : start + tf.shape(local_result, tf.int64)[0]]

    def unless_in_doubt(self, mended: Any, as_it_was: Any, fix: str, what: str) -> Any:
        """Returns `mended`, or else `as_it_was` with a warning. The step may have to decide."""
        for holds, reason in self._doubts:
            give_up = functools.partial(_give_up, as_it_was, fix, not_repeatable(what, reason))
            if holds is not True:
                mended = tf.cond(holds, lambda mended=mended: mended, give_up)
        return mended


def with_logits(rows: list[Any]) -> list[Any]:
    """Keras's cross-entropies look behind probabilities, for the logits that they were made of."""
    logits = filter(can_be_gathered, (getattr(part, _LOGITS, None) for part in rows))
    return list({id(part): part for part in [*rows, *logits]}.values())


def not_repeatable(what: str, reason: object) -> str:
    """The end of a warning."""
    return f"on {what}, which cannot be computed on the rows of all replicas: {reason}"


def _are_close(got: Any, expected: Any) -> Any:
    return ~tf.reduce_any(tf.abs(got - expected) > _CLOSE * tf.abs(expected))


def _give_up(as_it_was: Any, fix: str, why: str) -> Any:
    if tf.executing_eagerly():
        warn(fix, why)
    else:
        tf.numpy_function(functools.partial(warn, fix, why), [], [])
    return as_it_was


def _zeros(own: Any, template: Any) -> Any:
    zeros = tf.zeros(tf.concat([tf.shape(template)[:1], tf.shape(own)[1:]], 0), own.dtype)
    zeros.set_shape([template.shape[0], *own.shape[1:]])
    return zeros
