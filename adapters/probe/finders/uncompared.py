"""Keeps track of what a script does with its replicas outside the steps that are compared."""

from __future__ import annotations

from collections.abc import Hashable

from distcheck.adapters.probe.taps.calls import RecordedCall
from distcheck.adapters.probe.taps.program_state import ProgramState
from distcheck.adapters.user_code.location import Location


class UncomparedCalls:
    """The calls on the replicas that belong to no training step, such as evaluation steps."""

    def __init__(self, program: ProgramState) -> None:
        self._program = program
        self._identities: dict[int, Hashable] = {}
        self._locations: dict[Hashable, Location] = {}
        self._compared: set[Hashable] = set()

    def note(self, call: RecordedCall, identity: Hashable) -> None:
        self._identities[call.number] = identity
        if (
            call.effects.spans_replicas
            and (call.sources or call.provenances)
            and call.location.file
        ):
            self._locations[identity] = call.location.whole_line()
            self._publish()

    def take_out(self, step: list[RecordedCall]) -> None:
        self._compared |= {self._identities[call.number] for call in step}
        self._publish()

    def is_compared(self, call: RecordedCall) -> bool:
        return self._identities[call.number] in self._compared

    def _publish(self) -> None:
        left = (location for key, location in self._locations.items() if key not in self._compared)
        self._program.observed.uncompared = list(dict.fromkeys(left))
