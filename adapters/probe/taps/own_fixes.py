"""Notes where a program applies the Keras fixes itself, and can keep it from doing so."""

from __future__ import annotations

import contextlib
from typing import Any

from distcheck.adapters import keras_fixes
from distcheck.adapters.probe.protocol import Fact
from distcheck.adapters.probe.taps.patching import around
from distcheck.adapters.probe.taps.watch import Watch


def install(watch: Watch, *, has_effect: bool) -> None:
    def apply(original: Any, *args: Any, **kwargs: Any) -> Any:
        watch.mark(Fact.APPLIES_FIXES)
        return original(*args, **kwargs) if has_effect else contextlib.nullcontext()

    around(keras_fixes, "apply", apply)
