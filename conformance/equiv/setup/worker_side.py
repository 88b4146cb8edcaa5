"""A side that lives in worker processes, with the probe in each."""

from __future__ import annotations

import time

from distcheck.adapters.errors import ProcessLost
from distcheck.adapters.message import Message
from distcheck.adapters.probe.protocol import Failed, Reply
from distcheck.conformance.equiv.setup.incidents import Incidents
from distcheck.conformance.equiv.setup.side import R, Side, SideFailed
from distcheck.conformance.processes.channel import Deadline
from distcheck.conformance.processes.children import Child
from distcheck.conformance.processes.hosts import Host
from distcheck.conformance.processes.sandbox.settings import Blocked
from distcheck.conformance.runner.group import Group

_FILES_TO_READ = ("state", "given_gradients", "pickled")
_FILES_TO_WRITE = ("out", "prefix")
"""The fields of the probe's requests that hold paths."""


class NeedsKeras2(Exception):
    """The program has chosen Keras 2, which a worker can only be told before it starts."""


class WorkerSide(Side):
    """A side that consists of one worker process, or of one for each rank of a cluster."""

    def __init__(
        self, group: Group, timeout: float, incidents: Incidents, *, is_baseline: bool
    ) -> None:
        super().__init__(
            group.supervisor.folder, is_baseline=is_baseline, processes=len(group.ranks)
        )
        self.timeout = timeout
        self.slowest_answer = 0.0
        """The most seconds that an answer has taken."""
        self.description = group.description
        self.why_no_sandbox = max(rank.why_no_sandbox for rank in group.ranks)
        self._group, self._incidents = group, incidents
        self._has_unread_reply = False

    def ask(self, request: Message, answer: type[R]) -> list[R]:
        self.send(request)
        return self.receive(answer)

    def send_ahead(self, request: Message) -> None:
        if self.processes == 1:  # After an error, the processes of a cluster would be out of step.
            self.send(request)
            self._has_unread_reply = True

    def send(self, request: Message) -> None:
        if self._has_unread_reply:
            self._has_unread_reply, self._sent_at = False, time.monotonic()
            self.receive(Reply)
        self._sent_at = time.monotonic()
        for rank in self._group.ranks:
            rank.channel.send(_for_host(request, rank.host) if rank.host else request)

    def receive(self, answer: type[R], timeout: float | None = None) -> list[R]:
        """Waits for the reply of each process, or raises SideFailed."""
        children, ranks = self._group.children, self._group.ranks
        deadline = Deadline(timeout or self.timeout)
        replies: dict[Child, R] = {}
        try:
            while waiting := [rank for rank in ranks if rank not in replies]:
                rank, reply = children.receive_from_any(waiting, Reply, deadline)
                self._take_in(reply)
                if rank.host:
                    rank.host.download_new(self._folder)
                assert isinstance(reply, answer), reply
                replies[rank] = reply
        except ProcessLost as lost:
            self.is_usable = False
            self._incidents.rule_out_mishap(lost)
            failed = Failed(text=str(lost))
            raise SideFailed(self, failed, lost=lost, blocked=self._blocked()) from None
        finally:
            self.slowest_answer = max(self.slowest_answer, time.monotonic() - self._sent_at)
        return [replies[rank] for rank in ranks]

    def close(self) -> None:
        self.is_usable = False
        self._group.children.close()

    def _take_in(self, reply: Reply) -> None:
        """Keeps what the probe has observed, and raises if the reply is a failure."""
        if reply.observed.legacy_keras:
            raise NeedsKeras2
        self.observed = reply.observed.joined(self.observed)
        blocked = self._blocked()
        if isinstance(reply, Failed):
            self._group.children.require_alive()
            self._group.supervisor.require_disk_space(reply.text)
            self.is_usable = self.processes == 1  # The processes of a cluster may be out of step.
            raise SideFailed(self, reply, log=self._group.children.log(), blocked=blocked)

    def _blocked(self) -> list[Blocked]:
        """Returns what the sandbox has blocked, as far as it can explain a failure of this side.

        What the baseline has got over does not explain a failure of the subject.
        """
        blocked = self._group.children.blocked()
        self._incidents.note_blocked(blocked, on_a_baseline=self.is_baseline)
        return blocked if self.is_baseline else self._incidents.never_on_a_baseline(blocked)


def _for_host(request: Message, host: Host) -> Message:
    """Copies the files that a request reads to another host. Returns it with their paths there."""
    changes: dict[str, object] = {}
    for name, value in request:
        if value and name in _FILES_TO_READ:
            changes[name] = host.upload(value)
        elif value and name in _FILES_TO_WRITE:
            changes[name] = host.path_of(value)
        elif name == "batch":
            changes[name] = value.model_copy(update={"files": list(map(host.upload, value.files))})
    return request.model_copy(update=changes)
