"""The deviations of TensorFlow and Keras, which distcheck ships as expectations."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from enum import Enum
from pathlib import Path

from packaging.version import Version
from pydantic import BaseModel, ConfigDict, Field

from distcheck.adapters.keras_fixes.support.names import IN_ENVIRONMENT
from distcheck.adapters.probe.protocol import Fact, Kind, Trait
from distcheck.conformance.config.expectations import Expectation
from distcheck.conformance.config.toml_files import read_toml

NEWEST_TENSORFLOW = (2, 22)
NEWEST_KERAS = (3, 16)
"""The newest releases on which the deviations were measured."""


class Condition(str, Enum):
    """Something that `equiv` works out about a finding, and that a sign can ask for."""

    SEVERAL_WORKERS = "several workers"
    INDIVISIBLE_BATCH = "indivisible batch"
    """The replica count does not divide the rows of the first batch."""
    INSIDE_KERAS = "inside Keras"
    """The op at fault is in an object of Keras's or, if it is not known, Keras makes the step."""
    NO_LINE_OF_THE_USERS = "no line of the user's"
    """The op at fault is in an object of Keras's, or is not known."""
    FINITE = "finite"
    NOT_FINITE = "not finite"
    TIMES_THE_REPLICA_COUNT = "times the replica count"
    """The value is too large by that factor."""
    MOVING_STATISTIC = "moving statistic"
    """The variable that differs is the moving mean or variance of a batch normalisation."""


class DeviationSign(BaseModel):
    """A way in which a deviation of Keras shows in a finding of `equiv`."""

    model_config = ConfigDict(extra="forbid")

    causes: list[str] = Field(default_factory=list)
    quantities: list[Kind] = Field(default_factory=list)
    """The finding must have one of the causes, and be in one of the kinds, if any are given."""
    traits: list[Trait] = Field(default_factory=list)
    facts: list[Fact] = Field(default_factory=list)
    conditions: list[Condition] = Field(default_factory=list)
    """All of these must hold: of the exception, of the program, and of the finding."""
    clause: str = ""
    """The clause to name, if it is not that of the deviation's first case."""
    is_a_second_fault: bool = False
    """Whether the finding would be there without the deviation too, and keeps its own remedy."""


class Deviation(Expectation):
    """A way in which TensorFlow or Keras is known to differ, with its versions."""

    fix: str = ""
    """The Keras fix that mends it."""
    remedy: str = ""
    """What a program can do without that."""
    at: str = ""
    """If it raises, the part of a program that it raises for, and maybe `.argument` of that."""
    signs: list[DeviationSign] = Field(default_factory=list)
    """`equiv` puts a finding down to the first deviation of which any sign shows."""

    def holds_for(self, replicas: int, environment: Mapping[str, str]) -> bool:
        mended = self.fix in environment.get(IN_ENVIRONMENT, "").split()
        return not mended and super().holds_for(replicas, environment)

    def is_inherited_from(self, base: str) -> bool:
        """By a subclass of the built-in `base`. Without outcomes, it could hide another fault."""
        return base in self.subjects and bool(self.outcomes)


@functools.cache
def shipped() -> list[Deviation]:
    """TensorFlow's own, and then those of Keras."""
    paths = (Path(__file__).with_name(f"{name}deviations.toml") for name in ("", "keras_"))
    return [Deviation(**entry) for path in paths for entry in read_toml(path)["known"]]


def is_newer_than_measured(environment: Mapping[str, str]) -> bool:
    return any(
        Version(environment.get(name, "0")).release > (*newest, 0)
        for name, newest in [("tensorflow", NEWEST_TENSORFLOW), ("keras", NEWEST_KERAS)]
    )
