"""How a comparison says what it is doing."""

from __future__ import annotations


class Progress:
    """A display of progress that shows nothing. The command has a subclass that does."""

    def doing(self, phase: str) -> None:
        """Names the present phase. The next phase replaces it."""

    def announce(self, news: str) -> None:
        """Shows a line that stays in view."""
