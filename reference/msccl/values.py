"""What a place holds: a symbol, the chunk that it is of, and how it got there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from distcheck.reference.collectives import symbols
from distcheck.reference.collectives.symbols import Symbol
from distcheck.reference.msccl.program import Step

NO_CHUNK = -1
"""Of what was never written, and of a sum of different chunks."""


@dataclass(eq=False, slots=True)
class Value:
    symbol: Symbol
    offset: int
    """Where its contributions were in their ranks' inputs."""
    step: Step | None = None
    """The one that has made or moved it. An input has none."""
    operands: tuple[Value, ...] = ()
    """One if it was moved, and two if it was reduced."""

    def moved(self, step: Step) -> Value:
        return self if step is self.step else Value(self.symbol, self.offset, step, (self,))

    def reduced(self, other: Value, step: Step) -> Value:
        offset = self.offset if self.offset == other.offset else NO_CHUNK
        return Value(symbols.combine(self.symbol, other.symbol), offset, step, (self, other))

    def journey(self) -> list[Value]:
        """Itself, and back from there to the input or the reduction that it is a copy of."""
        found = [self]
        while len(found[-1].operands) == 1:
            found.append(found[-1].operands[0])
        return found

    def history(self) -> Iterator[Value]:
        """Itself and all that it was made from, each once."""
        seen, pending = {self}, [self]
        while pending:
            yield (value := pending.pop())
            pending += [operand for operand in value.operands if operand not in seen]
            seen.update(value.operands)


UNWRITTEN = Value(Symbol(0), NO_CHUNK)
