"""The verifier: runs a schedule on symbols, which proves it for all data of any size."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from numbers import Integral

from distcheck.reference.collectives import arguments, symbols
from distcheck.reference.collectives.derive import Pair
from distcheck.reference.collectives.goals import Goal, Proof, goal_of
from distcheck.reference.collectives.schedule import Schedule, Send, step
from distcheck.reference.collectives.symbols import Symbol
from distcheck.reference.collectives.tuned import prover


class ScheduleError(ValueError):
    """A schedule is malformed, or leaves `rank` with the wrong contributions in `chunk`."""

    def __init__(
        self,
        message: str,
        rank: int | None = None,
        chunk: int | None = None,
        missing: Sequence[int] = (),
        doubled: Sequence[int] = (),
    ) -> None:
        super().__init__(message)
        self.rank, self.chunk = rank, chunk
        self.missing, self.doubled = tuple(missing), tuple(doubled)


def verify(
    schedule: Schedule, collective: str = "all_reduce", *, root: int = 0, pairs: Iterable[Pair] = ()
) -> Proof:
    """Proves that each rank ends with each contribution due to it, exactly once.

    Raises ScheduleError if not. Its message counts rounds from 1.
    """
    arguments.choice("collective", collective, arguments.COLLECTIVES)
    if not isinstance(schedule, Schedule):
        raise ScheduleError(f"got {type(schedule).__name__}, not a Schedule")
    for name, count, least in [("ranks", schedule.ranks, 1), ("chunks", schedule.chunks, 0)]:
        if not isinstance(count, Integral) or count < least:
            raise ScheduleError(f"a schedule cannot have {count!r} {name}")
    ranks, chunks = int(schedule.ranks), int(schedule.chunks)
    root, pairs = arguments.rank("root", root, ranks), arguments.pairs(pairs, ranks)
    try:
        goal = goal_of(collective, ranks, chunks, root, pairs)
    except ValueError as error:
        raise ScheduleError(str(error)) from None
    if proof := prover.prove(schedule, collective, goal):
        return proof
    held = [dict.fromkeys(goal.start(r), symbols.contribution(r)) for r in range(ranks)]
    for number, sends in enumerate(schedule.rounds, 1):
        _, targets, places = _columns(sends, number, ranks, chunks)
        try:
            if len({*zip(targets, places, strict=True)}) < len(sends):
                _require_no_race(sends, number, held)
            step(sends, held, functools.partial(symbols.combine, number=number))
        except KeyError:
            raise _not_held(sends, number, held) from None
    return _conclude(schedule, goal, held)


def _columns(sends: Sequence[Send], number: int, ranks: int, chunks: int) -> list[Sequence[int]]:
    """Returns the sources, targets and chunks of a round, once all are found to be in range."""
    columns: list[Sequence[int]] = [[send[field] for send in sends] for field in range(3)]
    limits = {"source": ranks, "target": ranks, "chunk": chunks}
    for (field, limit), column in zip(limits.items(), columns, strict=True):
        whole = all(issubclass(kind, Integral) for kind in {*map(type, column)})
        if not whole or min(column, default=0) < 0 or max(column, default=-1) >= limit:
            fits = [isinstance(value, Integral) and value in range(limit) for value in column]
            raise ScheduleError(
                f"round {number}: the {field} of {sends[fits.index(False)]} must be a whole "
                f"number from 0 to {limit - 1}"
            )
    return columns


def _require_no_race(sends: Sequence[Send], number: int, held: list[dict[int, Symbol]]) -> None:
    """Reductions into one chunk may arrive in any order. A store must not depend on the order."""
    earliest: dict[tuple[int, int], Send] = {}
    for send in sends:
        other = earliest.setdefault((send.target, send.chunk), send)
        if other is send or (other.reduce and send.reduce):
            continue
        stored = [held[s.source][s.chunk][:2] for s in (other, send) if not s.reduce]
        if len(stored) < 2 or stored[0] != stored[1]:
            raise ScheduleError(
                f"rank {send.target}, chunk {send.chunk}: in round {number}, {_arrival(other)} "
                f"races with {_arrival(send)}, so the result depends on which comes first",
                send.target,
                send.chunk,
            )


def _not_held(sends: Sequence[Send], number: int, held: list[dict[int, Symbol]]) -> ScheduleError:
    uses = [(s.source, s.chunk, "sends") for s in sends]
    uses += [(s.target, s.chunk, "reduces into") for s in sends if s.reduce]
    rank, chunk, verb = next(use for use in uses if use[1] not in held[use[0]])
    message = f"rank {rank}, chunk {chunk}: in round {number} it {verb} a chunk that it lacks"
    return ScheduleError(message, rank, chunk)


def _conclude(schedule: Schedule, goal: Goal, held: list[dict[int, Symbol]]) -> Proof:
    depth, same_order, nothing = 0, True, Symbol(0)
    trees: dict[int, int] = {}
    for rank, chunks in enumerate(held):
        for chunk, due in goal.end(rank).items():
            symbol = chunks.get(chunk, nothing)
            if symbol.present != due or symbol.doubled:
                raise _explain(schedule, rank, chunk, symbol, due)
            depth = max(depth, symbol.depth)
            same_order &= trees.setdefault(chunk, symbol.tree) == symbol.tree
    return Proof(depth, same_order)


def _explain(schedule: Schedule, rank: int, chunk: int, symbol: Symbol, due: int) -> ScheduleError:
    arrivals = [
        f"{_arrival(send)} in round {number}"
        for number, sends in enumerate(schedule.rounds, 1)
        for send in sends
        if (send.target, send.chunk) == (rank, chunk)
    ]
    history = symbols.some(arrivals) or "nothing"
    message = (
        f"rank {rank}, chunk {chunk}: {symbols.discrepancy(symbol, due)}. It received {history}"
    )
    missing, doubled = map(symbols.members, (due & ~symbol.present, symbol.doubled))
    return ScheduleError(message, rank, chunk, missing, doubled)


def _arrival(send: Send) -> str:
    return f"a {'reduce' if send.reduce else 'store'} from rank {send.source}"
