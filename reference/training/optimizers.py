"""Gradient descent: sum the replicas' gradients, then take the same step on every copy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from distcheck.reference.strategies.current import get_replica_context
from distcheck.reference.tensor import ops
from distcheck.reference.tensor.core import convert_to_tensor
from distcheck.reference.variables.base import create_variable


class MomentumOptimizer:
    def __init__(self, learning_rate: float, momentum: float) -> None:
        self._learning_rate = learning_rate
        self._momentum = momentum
        self._velocities: dict[Any, Any] = {}

    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Any, Any]], global_step: Any = None
    ) -> None:
        replica = get_replica_context()
        if replica is None:
            raise RuntimeError("apply_gradients is called on a replica")
        replica.merge_call(self._apply, (list(grads_and_vars), global_step))

    def get_slot(self, var: Any, name: str) -> Any:
        return self._velocities[var]

    def _apply(self, strategy: Any, pairs: list[tuple[Any, Any]], global_step: Any) -> None:
        totals = strategy.extended.batch_reduce_to("SUM", pairs)
        for total, (_, variable) in zip(totals, pairs, strict=True):
            if variable not in self._velocities:
                zeros = ops.zeros(variable.shape.as_list(), variable.dtype)
                self._velocities[variable] = create_variable(zeros, trainable=False)
            velocity = self._velocities[variable]
            velocity.assign(self._momentum * velocity + convert_to_tensor(total))
            strategy.extended.update(variable, self._step, (velocity,))
        if global_step is not None:
            global_step.assign_add(1)

    def _step(self, copy: Any, velocity: Any) -> None:
        copy.assign_sub(self._learning_rate * velocity)
        if copy.constraint:
            copy.assign(copy.constraint(copy))


class GradientDescentOptimizer(MomentumOptimizer):
    def __init__(self, learning_rate: float) -> None:
        super().__init__(learning_rate, momentum=0.0)
