"""A side that lives in worker processes, with the probe in each."""

from __future__ import annotations

import time

from distcheck.adapters.errors import ProcessLost
from distcheck.adapters.message import Message
from distcheck.adapters.probe.protocol import Failed, Reply
from distcheck.conformance.equiv.incidents import Incidents
from distcheck.conformance.equiv.sides import R, Side, SideFailed
from distcheck.conformance.processes.channel import Deadline
from distcheck.conformance.processes.children import Child
from distcheck.conformance.processes.hosts import Host
from distcheck.conformance.processes.sandbox.settings import Blocked
from distcheck.conformance.runner.group import Group


class NeedsKeras2(Exception):
    """The program has chosen Keras 2, which a worker can only be told before it starts."""


class WorkerSide(Side):
    def __init__(
        self, group: Group, timeout: float, incidents: Incidents, *, is_baseline: bool
    ) -> None:
        super().__init__(
            group.supervisor.folder, is_baseline=is_baseline, processes=len(group.ranks)
        )
        self.timeout = timeout
        self.slowest = 0.0
        """The most seconds that an answer has taken."""
        self.description = group.description
        self.why_no_sandbox = max(rank.why_no_sandbox for rank in group.ranks)
        self._group, self._incidents = group, incidents
        self._is_ahead = False

    def tell_ahead(self, request: Message) -> None:
        if self.processes == 1:  # After an error, those of a cluster would be out of step.
            self.tell(request)
            self._is_ahead = True

    def tell(self, request: Message) -> None:
        if self._is_ahead:
            self._is_ahead, self._told = False, time.monotonic()
            self.hear(Reply)
        self._told = time.monotonic()
        for rank in self._group.ranks:
            rank.channel.send(_delivered(request, rank.host) if rank.host else request)

    def hear(self, answer: type[R], timeout: float | None = None) -> list[R]:
        children, ranks = self._group.children, self._group.ranks
        deadline = Deadline(timeout or self.timeout)
        replies: dict[Child, R] = {}
        try:
            while waiting := [rank for rank in ranks if rank not in replies]:
                rank, reply = children.hear(waiting, Reply, deadline)
                self._note(reply)
                if rank.host:
                    rank.host.collect(self._folder)
                assert isinstance(reply, answer), reply
                replies[rank] = reply
        except ProcessLost as lost:
            self.usable = False
            self._incidents.rule_out_mishap(lost)
            failed = Failed(text=str(lost))
            raise SideFailed(self, failed, lost=lost, blocked=self._blocked()) from None
        finally:
            self.slowest = max(self.slowest, time.monotonic() - self._told)
        return [replies[rank] for rank in ranks]

    def _note(self, reply: Reply) -> None:
        if reply.observed.legacy_keras:
            raise NeedsKeras2
        self.observed = reply.observed.joined(self.observed)
        blocked = self._blocked()
        if isinstance(reply, Failed):
            self._group.children.require_alive()
            self._group.supervisor.require_room(reply.text)
            self.usable = self.processes == 1  # Those of a cluster may be out of step.
            raise SideFailed(self, reply, log=self._group.children.log(), blocked=blocked)

    def _blocked(self) -> list[Blocked]:
        """What a baseline gets over does not explain a failure of the replicas."""
        blocked = self._group.children.blocked()
        self._incidents.note_blocked(blocked, on_a_baseline=self.is_baseline)
        return blocked if self.is_baseline else self._incidents.never_on_a_baseline(blocked)

    def ask(self, request: Message, answer: type[R]) -> list[R]:
        self.tell(request)
        return self.hear(answer)

    def close(self) -> None:
        self._group.children.close()


def _delivered(request: Message, host: Host) -> Message:
    """Copies the files that a request reads to another host. Returns it with their paths there."""
    fields = {name: value for name, value in request if value}
    changes: dict[str, object] = {
        **{
            name: host.put(fields[name])
            for name in fields.keys() & {"state", "given_gradients", "pickled"}
        },
        **{name: host.path_of(fields[name]) for name in fields.keys() & {"out", "prefix"}},
    }
    if batch := fields.get("batch"):
        changes["batch"] = batch.model_copy(update={"files": list(map(host.put, batch.files))})
    return request.model_copy(update=changes)
