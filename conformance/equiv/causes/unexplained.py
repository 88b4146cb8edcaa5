"""The cause that is named when no other fits."""

from __future__ import annotations

from distcheck.conformance.equiv.cause import Cause, Match
from distcheck.conformance.equiv.diagnose.signs import (
    NO_PATTERN,
)
from distcheck.conformance.equiv.locate.breaks import first_break

CAUSE = Cause(
    id="unexplained",
    title="Something differs, in no pattern that distcheck knows",
    recognised_by="No other cause fits. The finding says what differs.",
    explains={NO_PATTERN: lambda signs: Match()},
    is_catch_all=True,
    may_be_a_partial_batch=True,
    locate=first_break("is the first to give the replicas another result than one replica"),
    follows_from_any=True,
)
