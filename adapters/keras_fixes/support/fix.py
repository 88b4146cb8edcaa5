"""What a fix is: wrappers around symbols of Keras, and what it needs in order to be right.

Every fix must do no harm on a Keras that has mended its fault, so that none depends on a version.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])

OLDEST = (3, 8, 0)
"""Before this release, Keras did not divide any loss by the replica count."""


@dataclass(frozen=True)
class Patch:
    """Has `wrapper(original, *args, **kwargs)` answer for `owner.name`, a function or property."""

    owner: Any
    name: str
    wrapper: Callable[..., Any]

    def function(self) -> Any:
        """What is wrapped, or None if there is no such symbol."""
        symbol = getattr(self.owner, self.name, None)
        return symbol.fget if isinstance(symbol, property) else symbol

    def fits(self) -> bool:
        """Whether the symbol takes the parameters that the wrapper names, in their order."""
        theirs = list(inspect.signature(self.function()).parameters)
        ours = list(inspect.signature(self.wrapper).parameters)[1:]
        if inspect.isclass(self.owner):  # The instance goes by a name of our own.
            theirs, ours = theirs[1:], ours[1:]
        if "args" in ours:
            ours = ours[: ours.index("args")]
            theirs = theirs[: len(ours)]
        return ours == theirs


class Patches(list[Patch]):
    def around(self, owner: Any, name: str) -> Callable[[Wrapper], Wrapper]:
        """Decorates a wrapper, to add its patch."""

        def add(wrapper: Wrapper) -> Wrapper:
            self.append(Patch(owner, name, wrapper))
            return wrapper

        return add


@dataclass(eq=False)
class Fix:
    name: str
    clauses: tuple[str, ...]
    """Those that fail without it."""
    requires: tuple[str, ...] = ()
    """The fixes without which it would be wrong, or of no use."""
    uses: tuple[tuple[Any, str], ...] = ()
    """The private attributes that it reads, each with its class."""
    patches: Patches = field(default_factory=Patches)

    def around(self, owner: Any, name: str) -> Callable[[Wrapper], Wrapper]:
        return self.patches.around(owner, name)

    def mismatches(self) -> Iterator[str]:
        """Says how the installed Keras is not as this fix expects."""
        for patch in self.patches:
            symbol = f"{patch.owner.__name__}.{patch.name}"
            if not callable(patch.function()):
                yield f"it has no {symbol}"
            elif not patch.fits():
                yield f"its {symbol} takes other parameters"
        for owner, name in self.uses:
            if not hasattr(owner, name) and not _is_set_by_a_constructor(owner, name):
                yield f"it has no {owner.__name__}.{name}"


def _is_set_by_a_constructor(owner: type, name: str) -> bool:
    constructors = (inspect.unwrap(vars(base).get("__init__", len)) for base in owner.__mro__)
    return any(inspect.isfunction(each) and name in each.__code__.co_names for each in constructors)
