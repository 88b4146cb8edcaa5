"""Variables that clients share by name. `distcheck.adapters.shared_variables` is the real thing."""

from __future__ import annotations

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from distcheck.reference.tensor.core import Array, to_array
from distcheck.reference.variables.base import (
    Creator,
    Declaration,
    PlainVariable,
    VariableAggregation,
    VariableSynchronization,
    variable_creator_scope,
)

_servers: dict[tuple[str, str], Array] = {}
"""The storage, by device and name. It belongs to no object and to no client."""
_changed = threading.Condition()


class SharedVariable(PlainVariable):
    def __init__(
        self,
        initial_value: Any = None,
        *,
        name: str,
        device: str,
        dtype: Any = None,
        trainable: bool = True,
        constraint: Callable[[Any], Any] | None = None,
        initialize: bool = True,
        timeout: float = 60.0,
    ) -> None:
        if initial_value is None:
            raise ValueError(f"{name} needs an initial value, for its shape and dtype")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"the constraint of {name} must be callable")
        initial = to_array(initial_value() if callable(initial_value) else initial_value, dtype)
        self.device, self._key = device, (device, name)
        with _changed:
            if not initialize and not _changed.wait_for(lambda: self._key in _servers, timeout):
                raise TimeoutError(f"nobody initialised {name} on {device} within {timeout} s")
            stored = _servers.get(self._key, initial)
            if (stored.shape, stored.dtype) != (initial.shape, initial.dtype):
                raise ValueError(f"{name} on {device} is {stored.dtype} of shape {stored.shape}")
            modes = VariableSynchronization.AUTO, VariableAggregation.NONE
            declaration = Declaration(name, trainable, constraint, *modes)
            super().__init__(declaration, initial if initialize else stored)
            _changed.notify_all()

    @property
    def array(self) -> Array:
        return _servers[self._key]

    @array.setter
    def array(self, value: Array) -> None:
        _servers[self._key] = value


@contextmanager
def parameter_server_scope(
    is_chief: bool, ps_job_name: str, num_ps_tasks: int, *, timeout: float = 60.0
) -> Iterator[None]:
    """Variables made inside are shared, and go to the servers in turn."""
    tasks = itertools.cycle(range(num_ps_tasks))
    uses: Counter[str] = Counter()

    def create(_: Creator, name: str = "Variable", **options: Any) -> SharedVariable:
        uses[name] += 1  # Clients that make the same variables in the same order agree on names.
        return SharedVariable(
            name=name if uses[name] == 1 else f"{name}:{uses[name]}",
            device=f"/job:{ps_job_name}/task:{next(tasks)}",
            initialize=is_chief,
            timeout=timeout,
            **options,
        )

    with variable_creator_scope(create):
        yield
