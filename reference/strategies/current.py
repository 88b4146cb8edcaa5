"""The current strategy, and the default one that is in force outside every scope."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from distcheck.reference import context
from distcheck.reference.strategies.base import Strategy
from distcheck.reference.strategies.extended import StrategyExtended
from distcheck.reference.strategies.replica_context import ReplicaContext
from distcheck.reference.tensor.core import Array
from distcheck.reference.values import select
from distcheck.reference.variables.base import Declaration, PlainVariable, Variable


class _DefaultExtended(StrategyExtended):
    def create_variable(self, declaration: Declaration, initial: Array) -> Variable:
        return PlainVariable(declaration, initial)

    def variable_created_in_scope(self, v: Variable) -> bool:
        return v.strategy is None


class _DefaultStrategy(Strategy):
    """One replica and plain variables: code runs as if there were no strategy."""

    def __init__(self) -> None:
        super().__init__(_DefaultExtended(self, ["/cpu:0"]))

    @contextmanager
    def scope(self) -> Iterator[Strategy]:
        yield self


_DEFAULT = _DefaultStrategy()
# Outside every scope the code is the only replica, so a meeting can be held at once.
_DEFAULT_REPLICA = ReplicaContext(_DEFAULT, 0, lambda meeting: select(0, meeting.hold([meeting])))


def get_strategy() -> Strategy:
    frame = context.current()
    strategy: Strategy = frame.strategy if frame else _DEFAULT
    return strategy


def has_strategy() -> bool:
    return get_strategy() is not _DEFAULT


def get_replica_context() -> ReplicaContext | None:
    frame = context.current()
    replica: ReplicaContext | None = frame.replica if frame else _DEFAULT_REPLICA
    return replica


def in_cross_replica_context() -> bool:
    return get_replica_context() is None


class _Standing(threading.local):
    def __init__(self) -> None:
        self.scope = ExitStack()


_standing = _Standing()


def experimental_set_strategy(strategy: Strategy | None) -> None:
    """Enters the scope of `strategy` until the next call."""
    _standing.scope.close()
    if has_strategy():
        raise RuntimeError("experimental_set_strategy cannot be called inside a scope")
    if strategy:
        _standing.scope.enter_context(strategy.scope())
