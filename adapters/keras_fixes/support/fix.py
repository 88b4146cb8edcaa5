"""What a fix is: wrappers around symbols of Keras, and what it needs in order to be right.

Every fix must do no harm on a Keras that has mended its fault, so that none depends on a version.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from distcheck.adapters.patches import Patches, Wrapper

OLDEST = (3, 8, 0)
"""Before this release, Keras did not divide any loss by the replica count."""


@dataclass(eq=False)
class Fix:
    """The patches that mend one fault of Keras."""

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
            if mismatch := patch.mismatch():
                yield mismatch
        for owner, name in self.uses:
            if not hasattr(owner, name) and not _is_set_by_a_constructor(owner, name):
                yield f"it has no {owner.__name__}.{name}"


def _is_set_by_a_constructor(owner: type, name: str) -> bool:
    constructors = (inspect.unwrap(vars(base).get("__init__", len)) for base in owner.__mro__)
    return any(inspect.isfunction(each) and name in each.__code__.co_names for each in constructors)
