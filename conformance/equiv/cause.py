"""The record that holds all that is known of one cause. `causes/` has a file for each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distcheck.conformance.equiv.diagnose.signs import Sign, Signs
    from distcheck.conformance.equiv.measure.measurements import Measurement
    from distcheck.conformance.equiv.results import Culprit, Diagnosis


@dataclass(frozen=True)
class Remedy:
    """What the user is told to change. A line that is indented by four spaces is code."""

    text: str
    under_keras: str = ""
    """Other words for a program that leaves the step to Keras, and so has no place for `text`."""


@dataclass(frozen=True)
class Match:
    """A cause's answer that it explains a sign."""

    evidence: list[str] = field(default_factory=list)
    title: str = ""
    """Is given if more can be said than the cause's own title says."""
    factor: float = 1.0
    """The subject's value over the baseline's, if the fault is a wrong factor."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Cause:
    """A kind of fault: how it is recognised, where its line is, and what mends it."""

    id: str
    """The name that users see, and give to `--allow`."""
    title: str
    recognised_by: str
    """For the manual's page of causes."""

    # How it is recognised.
    explains: Mapping[Sign, Callable[[Signs], Match | None]] = field(default_factory=dict)
    """If a step's difference shows one of these signs, the function says whether this is why."""
    is_catch_all: bool = False
    """Whether it is asked about a sign only after all other causes have declined."""
    detect: Callable[[Measurement], Diagnosis | None] | None = None
    """For a fault that is no difference in a step. It is shown every measurement."""
    may_be_a_partial_batch: bool = False
    """Whether the size of the batch is to blame instead, if it shows on a partial batch alone."""
    is_a_fault_in_returned_values: bool = False
    """A step may return what is meant to be local, so most causes are no fault in such a value."""

    # Where it is, and what to do.
    locate: Callable[[Diagnosis], Culprit] | None = None
    remedy: Remedy | None = None

    # What it means for the verdict, and for other findings.
    is_warning: bool = False
    """Whether it may be meant, and changes the verdict only with `--forbid`."""
    is_of_upgrades: bool = False
    """Whether only `--against` finds it."""
    follows_from: tuple[Cause, ...] = ()
    """The faults in training that also make a logged value differ in this way."""
    follows_from_any: bool = False
    affects_logs: bool = True
    """Whether a logged value that differs in no known way may be put down to this fault."""
    hides_smaller_faults: bool = True
    hides_uneven_batches: bool = False
    """These two say what the verdict does not cover if the cause is allowed."""
