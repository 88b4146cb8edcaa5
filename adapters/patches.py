"""Declares a wrapper around a symbol of TensorFlow or Keras, for the Keras fixes and the probe.

A declaration changes nothing, so it can be checked against the installed versions beforehand.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, TypeVar

Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])


@dataclass(frozen=True)
class Patch:
    """A wrapper for the function or property `owner.name`.

    It is called in the symbol's place, as `wrapper(original, *args, **kwargs)`.
    """

    owner: Any
    name: str
    wrapper: Callable[..., Any]

    def function(self) -> Any:
        """What is wrapped, or None if there is no such symbol."""
        symbol = getattr(self.owner, self.name, None)
        return symbol.fget if isinstance(symbol, property) else symbol

    def fits(self) -> bool:
        """Whether the symbol takes the parameters that the wrapper names, in their order.

        A wrapper with `*args` need name only the first ones. It may choose its own name for the
        instance, and for a parameter that it takes by position only.
        """
        ours = list(inspect.signature(self.wrapper).parameters.values())[1:]
        kinds = [own.kind for own in ours]
        if kinds == [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]:
            return True  # It passes everything on. A compiled function need not have a signature.
        theirs = list(inspect.signature(self.function()).parameters)
        if any(own.kind is Parameter.KEYWORD_ONLY and own.name not in theirs for own in ours):
            return False
        if Parameter.VAR_POSITIONAL in kinds:
            ours = ours[: kinds.index(Parameter.VAR_POSITIONAL)]
            theirs = theirs[: len(ours)]
        if inspect.isclass(self.owner):
            theirs, ours = theirs[1:], ours[1:]
        return len(ours) == len(theirs) and all(
            own.name == name or own.kind is Parameter.POSITIONAL_ONLY
            for own, name in zip(ours, theirs, strict=True)
        )

    def mismatch(self) -> str:
        """Says how the installed package differs from what the patch expects, if it does."""
        symbol = f"{self.owner.__name__}.{self.name}"
        if not callable(self.function()):
            return f"it has no {symbol}"
        if not self.fits():
            return f"its {symbol} takes other parameters"
        return ""


class Patches(list[Patch]):
    """A list of patches, to which a decorator can add."""

    def around(self, owner: Any, name: str) -> Callable[[Wrapper], Wrapper]:
        """Decorates a wrapper, to add its patch."""

        def add(wrapper: Wrapper) -> Wrapper:
            self.append(Patch(owner, name, wrapper))
            return wrapper

        return add
