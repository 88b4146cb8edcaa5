"""Prints whether the fault of one Keras fix `shows` in the installed Keras, or is `mended`.

python -m distcheck.conformance.runner.keras_fault FIX

`keras_fixes.apply` asks this about a fix that does not fit.
"""

from __future__ import annotations

import sys

from distcheck.adapters.subjects.subject import resolve
from distcheck.conformance.config import deviations
from distcheck.conformance.runner.judge import judge
from distcheck.conformance.runner.pool import Pool
from distcheck.conformance.suite.catalogue import built_in

_SUBJECTS = ("tf.mirrored", "tf.central_storage", "tf.multi_worker")
"""Each deviation is tried on the first of these that has it."""
_SECONDS = 60.0


def shows(fix: str) -> bool:
    """A fault that no deviation describes cannot be seen to be gone."""
    entries = [entry for entry in deviations.shipped() if entry.fix == fix]
    with Pool() as pool:
        for entry in entries:
            subject = resolve(next(name for name in _SUBJECTS if name in entry.subjects), None)
            for case in entry.covered(built_in()):
                if (
                    judge(case, subject.name, pool.attempt(subject, case, _SECONDS)).status
                    != "pass"
                ):
                    return True
    return not entries


if __name__ == "__main__":
    print("shows" if shows(sys.argv[1]) else "mended")
