"""The two sides of a stage, once both are set up, and what has been learnt of the program."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from distcheck.adapters.probe.archive import Archive, Array
from distcheck.adapters.probe.protocol import (
    Action,
    DrawLayout,
    Fact,
    Observations,
    Stage,
    Variable,
)
from distcheck.adapters.subjects.subject import Description
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.batches import Stream
from distcheck.conformance.equiv.sides import Side


@dataclass
class Pair:
    subject: Side
    baseline: Side
    subject_name: str
    description: Description
    """The subject's."""
    stage: Stage
    streams: dict[str, Stream] = field(default_factory=dict)
    """The subject's batches, which both sides are given."""
    baseline_streams: dict[str, Stream] = field(default_factory=dict)
    """What the program draws without a strategy."""
    variables: dict[str, Variable] = field(default_factory=dict)
    """Those that both sides have."""
    strays: dict[str, tuple[Variable, list[Array]]] = field(default_factory=dict)
    """Those that one side has, each with its first value unless it is private."""
    state: Archive = field(init=False)
    """What the next step starts from."""
    steps_taken: int = 0
    synchronised: bool = False
    layouts: dict[Action, dict[str, DrawLayout]] = field(default_factory=lambda: defaultdict(dict))
    left_out: set[str] = field(default_factory=set)
    """The logged values that do not even agree with themselves."""

    @property
    def replicas(self) -> int:
        return self.description.replicas

    @property
    def workers(self) -> int:
        return self.subject.processes

    @property
    def environment(self) -> dict[str, str]:
        """The subject's, with the Keras that the program really uses."""
        return with_its_keras(self.description.environment, self.subject)

    @property
    def names(self) -> tuple[str, str]:
        """What follows a value of the subject's in a sentence, and one of the baseline's."""
        return ("on the replicas", "on one") if self.baseline.is_alone else ("now", "before")

    @property
    def observed(self) -> Observations:
        return self.baseline.observed.joined(self.subject.observed)

    @property
    def facts(self) -> dict[Fact, Location]:
        return self.observed.facts

    @property
    def grows(self) -> bool:
        """Whether the program's batch grows with the replica count."""
        train, own = self.streams.get("train"), self.baseline_streams.get("train")
        if not (train and own and train.batches):
            return False
        return self.replicas > 1 and sum(train.batches[0].sizes) > own.totals[0]

    @property
    def hides_batch_norm(self) -> bool:
        """Whether the sides synchronise some that the program does not."""
        return self.synchronised and Fact.BATCH_NORM in self.facts

    def enter(self, state: Archive) -> None:
        self.state.remove()
        self.state = state


def with_its_keras(environment: dict[str, str], side: Side) -> dict[str, str]:
    return environment | ({"keras": side.observed.keras} if side.observed.keras else {})
