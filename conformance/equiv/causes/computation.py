"""A component computes something else after an upgrade. `upgrade/` recognises and locates it."""

from __future__ import annotations

from distcheck.conformance.equiv.cause import Cause

CAUSE = Cause(
    id="computation",
    title="The same settings give another result",
    recognised_by="A layer, loss or optimizer gives another result with the same settings.",
    is_of_upgrades=True,
)
