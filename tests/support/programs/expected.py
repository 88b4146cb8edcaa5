"""The decorators with which a sample program states what `equiv` must make of it.

They leave the function as it is. The tests evaluate them without importing the program.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Found:
    """A finding. `at` is a part of the line that it must name."""

    cause: str
    at: str


@dataclass(frozen=True, kw_only=True)
class Expected:
    verdict: str
    findings: tuple = ()
    """In the order of the report, with the warnings last."""
    unchecked: dict = field(default_factory=dict)
    """For each kind of omission, some of its words."""
    reason: tuple = ()
    """Its kind, and some of its words."""
    stage: int = 1
    affects: str = "training"
    is_keras_fault: bool = False
    """These three are of the first finding."""
    needs_keras_3: bool = False

    def __call__(self, program):
        return program


def equivalent(*warnings, **fields):
    return Expected(verdict="equivalent", findings=warnings, **fields)


def differs(*findings, **fields):
    return Expected(verdict="differs", findings=findings, **fields)


def no_verdict(kind, words):
    return Expected(verdict="unknown", reason=(kind, words))


@dataclass(frozen=True)
class MendedBy:
    """A program that is faulty, unless its argument `mended` has this remedy applied."""

    remedy: str = ""
    """`MODULE:NAME` within `distcheck.conformance.equiv`, of a Remedy or of a Cause."""
    keras_clause: str = ""
    """Or else the clause of the deviation of Keras that has the remedy."""
    subject: str = "tf.mirrored"

    def __call__(self, program):
        return program
