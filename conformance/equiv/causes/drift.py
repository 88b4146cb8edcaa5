"""Each replica changes its own copy of a variable, so that the copies come apart."""

from __future__ import annotations

from distcheck.conformance.equiv.cause import Cause, Match, Remedy
from distcheck.conformance.equiv.causes import unaggregated
from distcheck.conformance.equiv.diagnose.signs import (
    COPIES_DIFFER,
)
from distcheck.conformance.equiv.locate.writes import first_write
from distcheck.conformance.equiv.remedy.snippets import TOTAL

_EVIDENCE = "The copies were equal before the step, and differ after it."

CAUSE = Cause(
    id="drift",
    title="The copies of a variable drift apart",
    recognised_by="They are equal before a step and differ after it, and no gradient is why.",
    explains={COPIES_DIFFER: lambda signs: Match([_EVIDENCE])},
    is_catch_all=True,
    locate=first_write("each replica changes its own copy, by its own rows"),
    remedy=Remedy(
        "Give every copy the same change. Compute it from sums and counts that are each taken "
        f"over all replicas, as total(sums) / total(counts):\n{TOTAL}"
    ),
    follows_from=(unaggregated.CAUSE,),
)
