"""Applies the fixes that fit the installed Keras, and keeps account of those in force."""

from __future__ import annotations

import importlib
import re
import sys
import warnings
from contextlib import AbstractContextManager, ExitStack

from distcheck.adapters.keras_fixes.support import necessity
from distcheck.adapters.keras_fixes.support.fix import OLDEST, Fix
from distcheck.adapters.keras_fixes.support.names import NAMES, spelled
from distcheck.adapters.keras_versions import legacy_keras_is_requested

_asked: list[list[Fix]] = []
"""What each call of `apply` chose, until its `with` block ends."""


def apply(*names: str, verbose: bool = False) -> AbstractContextManager[object]:
    """Applies these fixes and those that they require, or else all of them.

    They hold from now on. If the result is used in a `with` statement, they hold until its end.
    With `verbose`, it says on the standard error what it has applied. It runs no TensorFlow op.

    Raises:
        ValueError: There is no fix of such a name.
        RuntimeError: This Keras needs a fix that does not fit it. Nothing has been changed.
    """
    wanted = list(spelled(names) or NAMES)
    version = _supported_version()
    fixes, left_out = [], []
    for name in wanted:  # The list grows meanwhile, by what its fixes require.
        if not (misfit := _misfit(name)):
            fixes.append(load(name))
            wanted += [other for other in fixes[-1].requires if other not in wanted]
        elif doubt := necessity.why_needed(name):
            raise RuntimeError(
                f"The Keras fix {name} does not fit Keras {version}: {misfit}. It is needed, as "
                f"{doubt}. Upgrade distcheck, or install an earlier Keras."
            )
        else:
            left_out.append(name)
    _change([*_asked, fixes])
    if verbose:
        applied = ", ".join(fix.name for fix in fixes)
        print(f"distcheck has applied these fixes to Keras {version}: {applied}.", file=sys.stderr)
        if left_out:
            print(f"This Keras no longer needs: {', '.join(left_out)}.", file=sys.stderr)
    block = ExitStack()
    block.callback(lambda: _change([other for other in _asked if other is not fixes]))
    return block


def in_force() -> list[str]:
    """Returns the names of the fixes that hold now."""
    return [name for name in NAMES if any(fix.name == name for fixes in _asked for fix in fixes)]


def load(name: str) -> Fix:
    module = importlib.import_module(f"distcheck.adapters.keras_fixes.{name.replace('-', '_')}")
    fix: Fix = module.FIX
    return fix


def _misfit(name: str) -> str:
    """Says how the installed Keras is not as a fix expects, or nothing if it is."""
    try:
        return next(load(name).mismatches(), "")
    except (ImportError, AttributeError) as error:
        return str(error)


def _change(asked: list[list[Fix]]) -> None:
    from distcheck.adapters.keras_fixes.support import patching  # It imports Keras.

    before, _asked[:] = in_force(), asked
    if in_force() != before:
        patching.use(patch for name in in_force() for patch in load(name).patches)


def _supported_version() -> str:
    import keras

    if tuple(map(int, re.findall(r"\d+", keras.__version__)[:3])) < OLDEST:
        raise RuntimeError(
            f"distcheck's Keras fixes need Keras {'.'.join(map(str, OLDEST))} or later, and this "
            f"is {keras.__version__}. Upgrade Keras."
        )
    if (backend := keras.backend.backend()) != "tensorflow":
        raise RuntimeError(
            f"distcheck's Keras fixes are for TensorFlow, and Keras's backend is {backend}."
        )
    if legacy_keras_is_requested():
        message = "TF_USE_LEGACY_KERAS makes tf.keras Keras 2, which the fixes do not change."
        warnings.warn(message, stacklevel=3)
    return str(keras.__version__)
