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
    is_defined: bool = True
    """Whether nothing unwritten has gone into it."""

    def moved(self, step: Step) -> Value:
        if step is self.step:
            return self
        return Value(self.symbol, self.offset, step, (self,), self.is_defined)

    def reduced(self, other: Value, step: Step) -> Value:
        offset = self.offset if self.offset == other.offset else NO_CHUNK
        symbol = symbols.combine(self.symbol, other.symbol)
        return Value(symbol, offset, step, (self, other), self.is_defined and other.is_defined)

    def journey(self) -> list[Value]:
        """Itself, and back from there to the input or the reduction that it is a copy of."""
        found = [self]
        while len(found[-1].operands) == 1:
            found.append(found[-1].operands[0])
        return found


def history(*values: Value) -> Iterator[Value]:
    """The values and all that they were made from, each once."""
    seen, pending = set(values), list(values)
    while pending:
        yield (value := pending.pop())
        pending += [operand for operand in value.operands if operand not in seen]
        seen.update(value.operands)


UNWRITTEN = Value(Symbol(0), NO_CHUNK, is_defined=False)
