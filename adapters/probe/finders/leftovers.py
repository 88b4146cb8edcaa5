"""Keeps track of what a script does with its replicas outside the steps that are compared."""

from __future__ import annotations

from collections.abc import Hashable

from distcheck.adapters.probe.taps.calls import Call
from distcheck.adapters.probe.taps.watch import Watch
from distcheck.adapters.user_code.location import Location


class Leftovers:
    """Evaluation steps, for instance, and losses that are reduced only to be printed."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._identities: dict[int, Hashable] = {}
        self._places: dict[Hashable, Location] = {}
        self._compared: set[Hashable] = set()

    def note(self, call: Call, identity: Hashable) -> None:
        self._identities[call.number] = identity
        if call.behaviour.spans_replicas and (call.sources or call.origins) and call.place.file:
            self._places[identity] = Location(call.place.file, call.place.line)
            self._publish()

    def take_out(self, step: list[Call]) -> None:
        self._compared |= {self._identities[call.number] for call in step}
        self._publish()

    def is_compared(self, call: Call) -> bool:
        return self._identities[call.number] in self._compared

    def _publish(self) -> None:
        left = (place for key, place in self._places.items() if key not in self._compared)
        self._watch.observed.uncompared = list(dict.fromkeys(left))
