"""The exception that ends a comparison without a verdict."""

from __future__ import annotations

from distcheck.adapters.errors import CannotRun
from distcheck.reports.equiv.model import ReasonKind


class NoVerdict(CannotRun):
    """The reason why the program cannot be called equivalent. Findings made so far still stand.

    The text follows the words "could not check train.py:", so it calls the program "it".
    """

    def __init__(self, kind: ReasonKind, text: str) -> None:
        super().__init__(text)
        self.kind = kind
