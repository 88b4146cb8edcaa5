"""A default of Keras or TensorFlow has changed. `upgrade/` recognises and locates it."""

from __future__ import annotations

from distcheck.conformance.equiv.cause import Cause

CAUSE = Cause(
    id="default",
    title="A default has changed",
    recognised_by="A layer, loss, optimizer or schedule has another value for a setting now.",
    is_of_upgrades=True,
)
