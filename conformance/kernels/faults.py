"""How a worker says that a kernel has failed a case."""

from __future__ import annotations

from typing import Any

import numpy as np

from distcheck.adapters.user_code import frames
from distcheck.conformance.suite.encoding import encode
from distcheck.reports.suite.model import Difference, Raised

_MOST_FRAMES = 4
_MOST_CHARACTERS = 4000


class KernelFault(Exception):
    def __init__(
        self, what: str, outcome: str = "", raised: Raised | None = None, **values: Any
    ) -> None:
        """`outcome` is a short form, which an expectation can match. `values` make a Difference."""
        super().__init__(what)
        self.outcome, self.raised = outcome or what, raised
        self.difference = Difference(label=what, **values) if values else None

    @classmethod
    def of(cls, error: BaseException) -> KernelFault:
        """For an exception that the kernel has raised."""
        trail = frames.trail(frames.of_error(error))[-_MOST_FRAMES:]
        lines = [f"{frame} in {frame.function}" for frame in trail]
        name, message = type(error).__name__, str(error)[:_MOST_CHARACTERS]
        raised = Raised(type=name, message=message, frames=lines)
        return cls(f"it raised {raised}", f"raises {name}", raised)


def recorded(number: Any) -> Any:
    """One element of an array, as a result holds it. JSON has too few digits for a longdouble."""
    if number.dtype.type in (np.longdouble, np.clongdouble):
        return str(number)
    return encode(number, None)
