"""Notes where a program applies the Keras fixes itself, and can keep it from doing so."""

from __future__ import annotations

import contextlib
from typing import Any

from distcheck.adapters import keras_fixes
from distcheck.adapters.patches import Patch
from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.probe.taps.patching import Declarations, Tap
from distcheck.adapters.probe.taps.program_state import ProgramState


class OwnFixesTap(Tap):
    """The tap on the program's own call of `keras_fixes.apply`."""

    def __init__(self, program: ProgramState, *, has_effect: bool) -> None:
        self._program, self._has_effect = program, has_effect

    def patches(self) -> Declarations:
        yield Patch(keras_fixes, "apply", self._apply)

    def _apply(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._program.note_fact(Fact.APPLIES_FIXES)
        return original(*args, **kwargs) if self._has_effect else contextlib.nullcontext()
