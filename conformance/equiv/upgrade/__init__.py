"""`equiv --against`: the same program under the same subject, in an old environment and in this.

It is the ordinary pipeline, with another baseline and another explainer passed in.
"""

from __future__ import annotations

from distcheck.conformance.equiv.comparison import Comparison
from distcheck.conformance.equiv.progress import Progress
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.upgrade.explainer import ChangeExplainer
from distcheck.conformance.equiv.upgrade.old_environment import OldEnvironment


def upgrade_comparison(request: Request, progress: Progress) -> Comparison:
    old = OldEnvironment()
    return Comparison(request, progress, old, ChangeExplainer(old))
