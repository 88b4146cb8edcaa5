"""A variable is initialised otherwise after an upgrade. `upgrade/` recognises and locates it."""

from __future__ import annotations

from distcheck.conformance.equiv.cause import Cause, Remedy

CAUSE = Cause(
    id="initial-values",
    title="A variable starts from other values",
    recognised_by="A variable starts from another constant, or from another distribution.",
    remedy=Remedy("Give it an initialiser of your choice, with all its arguments."),
    is_of_upgrades=True,
    explains_wrong_logs=False,
)
