"""A group: one instance of a subject. Its ranks start and end each case together."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace

from distcheck.adapters.errors import CannotRun, ProcessLost, is_of_a_kill
from distcheck.adapters.message import Message
from distcheck.adapters.probe.protocol import Settings
from distcheck.adapters.subjects.subject import Description, Subject, Task
from distcheck.conformance.processes.channel import Deadline
from distcheck.conformance.processes.children import STARTUP_SECONDS, Child, Children
from distcheck.conformance.processes.messages import FindPorts, Ports, Proceed, Rank
from distcheck.conformance.processes.network import cluster_on
from distcheck.conformance.processes.sandbox.settings import Sandbox
from distcheck.conformance.processes.supervisor import Supervisor
from distcheck.conformance.runner import messages, worker
from distcheck.conformance.runner.debugger_relay import Relay, Terminal
from distcheck.conformance.runner.messages import Exchange, LoseLastWorker, Ready
from distcheck.conformance.suite.cases import Case
from distcheck.conformance.suite.records import Record
from distcheck.reports.suite.model import Difference

_GRACE_SECONDS = 1.0
_MOST_STARTS = 4
"""How often a group is started if something outside distcheck keeps killing it."""
_ONE_HOST = "\nIts launcher has no network. If it is to reach other hosts, set `listen = true`."
_UNFINISHED = Record([{"refused": True}], replace_worker=True)
"""The record of a rank that we ended ourselves. It has claimed nothing."""


@dataclass
class Attempt:
    """One execution of a case."""

    records: list[Record] = field(default_factory=list)
    """By rank. Empty if a process was lost."""
    lost: ProcessLost | None = None
    log: str = ""
    seconds: float = 0.0
    fresh: bool = True
    """Whether no other case had run in the group."""

    @property
    def ends_group(self) -> bool:
        """A rank that left a check early may pair its next collective with a peer's current one."""
        return bool(self.lost) or any(record.replace_worker for record in self.records)

    @property
    def cause(self) -> Record | None:
        """The first record with an exception. A rank that only noticed another leave comes last."""
        with_errors = [record for record in self.records if record.raised]
        return min(with_errors, key=lambda record: record.is_out_of_step, default=None)


class Group:
    """All processes of one instance of a subject: one worker, or a cluster."""

    def __init__(
        self,
        supervisor: Supervisor,
        subject: Subject,
        probe: Settings | None = None,
        sandbox: Sandbox | None = None,
        terminal: Terminal | None = None,
    ) -> None:
        """With `probe`, the group is a side of `equiv`, and executes no cases.

        With `terminal`, a worker can open a debugger.
        """
        self._terminal = terminal
        self.supervisor, self._subject, self._probe = supervisor, subject, probe
        self._fresh = True
        tasks = subject.tasks()
        for starts in range(1, _MOST_STARTS + 1):
            ports = supervisor.ask(FindPorts(count=len(tasks)), Ports)
            self._cluster = cluster_on(tasks, ports.numbers)
            self.children = Children(supervisor, worker.serve, sandbox)
            self._relay = self._new_relay(None)
            try:
                self.description = self._bring_up()
                return
            except BaseException as error:
                self.children.close()
                if is_of_a_kill(error) and starts < _MOST_STARTS:
                    continue
                if tasks and starts == 1 and not self.was_debugged and _may_be_a_taken_port(error):
                    continue
                raise

    def _bring_up(self) -> Description:
        subject = self._subject
        try:
            self._servers = self.children.start(len(subject.servers()))
            self._assign(self._servers, subject.servers())
            launched = bool(subject.launcher)
            self.ranks = self._launch() if launched else self.children.start(len(subject.ranks()))
            description = self._assign(self.ranks, subject.ranks())[0].description
        except ProcessLost as lost:
            if lost.hung:
                what = f"did not start within {lost.seconds:g} s.\n{lost.stacks}"
            else:
                what = f"died while starting ({lost.how}).\n{self.children.log()}"
            hint = _ONE_HOST if subject.launcher and not subject.listen else ""
            raise CannotRun(f"{subject.name} {what}{hint}") from lost
        assert description
        trips = [rank.host.round_trip() for rank in self.ranks if rank.host]
        return replace(description, round_trip=max(trips, default=0.0))

    def _launch(self) -> list[Child]:
        """Has the subject's launcher start the workers, and returns them in order of rank."""
        subject = self._subject
        workers = self.children.start(subject.workers, subject.launch_command(), subject.listen)
        for child in workers:
            child.channel.send(messages.FindRank(subject=subject))
        ranks = self.children.receive_from_each(workers, Rank, STARTUP_SECONDS)
        order = sorted(range(subject.workers), key=lambda n: ranks[n].index)
        if (found := [ranks[n].index for n in order]) != list(range(subject.workers)):
            said = ", ".join(map(str, found))
            raise CannotRun(f"the workers of {subject.name} say that they are ranks {said}")
        self._cluster = {"worker": [ranks[n].address for n in order]}
        if len({address.startswith("127.") for address in self._cluster["worker"]}) > 1:
            raise CannotRun(
                f"a worker of {subject.name} reaches this host by loopback, so the others cannot "
                "reach it. Set `listen` to this host's address in the cluster's network"
            )
        return [workers[n] for n in order]

    def _assign(self, children: list[Child], tasks: list[Task]) -> list[Ready]:
        for child, task in zip(children, tasks, strict=True):
            child.name = f"{task[0]} {task[1]}"
            child.channel.send(
                messages.BringUp(
                    subject=self._subject, cluster=self._cluster, task=task, probe=self._probe
                )
            )
        deadline, ready = Deadline(STARTUP_SECONDS), {}
        while waiting := [child for child in children if child not in ready]:
            child, message = self._relay.receive(waiting, deadline)
            assert isinstance(message, Ready), message
            ready[child] = message
        return [ready[child] for child in children]

    def _new_relay(self, case: Case | None) -> Relay:
        """Returns one for an attempt at `case`, or with None, for the group's start."""
        subject, terminal = self._subject, self._terminal
        title = f"{case.id}  {subject.name}  {case.mode}" if case else subject.name
        stops = bool(terminal and terminal.stops_in(subject, case))
        return Relay(self.children, terminal, title, stops)

    @property
    def was_debugged(self) -> bool:
        """Whether a debugger has opened in the latest attempt, or before any, in the start."""
        return self._relay.debugged is not None

    def attempt(self, case: Case, timeout: float, debug: list[Difference] | None = None) -> Attempt:
        """With `debug`, the differences of an earlier attempt, a rank stops where it fails."""
        self._relay = self._new_relay(case)
        attempt, self._fresh = Attempt(fresh=self._fresh), False
        log_start, start = self.children.log_size(), time.monotonic()
        address, parameters = case.check.address, dict(case.parameters)
        for rank in self.ranks:
            rank.channel.send(
                messages.RunCase(check=address, parameters=parameters, mode=case.mode, debug=debug)
            )
        try:
            attempt.records = self._collect_records(Deadline(timeout))
        except ProcessLost as lost:
            attempt.lost = lost
        for raised in filter(None, (record.raised for record in attempt.records)):
            self.supervisor.require_disk_space(raised.message)
        attempt.seconds, attempt.log = time.monotonic() - start, self.children.log(log_start)
        return attempt

    def _collect_records(self, deadline: Deadline) -> list[Record]:
        """Answers the ranks' requests until each has sent its records."""
        records: dict[Child, list[Record]] = {}
        waiting: dict[Child, Exchange | LoseLastWorker] = {}
        one_raised = one_killed = False
        while running := [rank for rank in self.ranks if rank not in records]:
            if len(waiting) == len(running):  # All that can come to the exchange have come.
                values = None if records else [getattr(waiting[r], "value", None) for r in running]
                if values and isinstance(waiting[running[0]], LoseLastWorker):
                    self.children.kill(last := running.pop())
                    records[last], one_killed = [_UNFINISHED], True
                for rank in running:
                    rank.channel.send(messages.Exchanged(values=values))
                waiting = {}
                continue
            try:
                rank, message = self._relay.receive(running, deadline)
            except ProcessLost as lost:
                # Either the case has failed already, or they died of the rank that we killed.
                if one_raised or (one_killed and not lost.hung):
                    break
                raise
            if isinstance(message, messages.Records):
                records[rank] = message.records
                if any(record.raised for record in message.records):
                    # Its peers may be waiting for it in a collective.
                    one_raised, deadline.left = True, min(deadline.left, _GRACE_SECONDS)
            elif isinstance(message, Exchange | LoseLastWorker):
                waiting[rank] = message
            else:
                rank.channel.send(self._provide(message))
        return [record for rank in self.ranks for record in records.get(rank, [_UNFINISHED])]

    def _provide(self, request: Message) -> Message:
        """Restarts a server, or runs a function in a new client."""
        if isinstance(request, messages.RestartServer):
            index = self._subject.servers().index(request.task)
            self.children.kill(self._servers[index])
            (self._servers[index],) = self.children.start(1)
            self._assign([self._servers[index]], [request.task])
            return Proceed()
        (client,) = self.children.start(1)
        self._assign([client], [worker.CLIENT])
        client.channel.send(request)
        (answer,) = self.children.receive_from_each([client], messages.Returned, STARTUP_SECONDS)
        self.children.kill(client)
        return answer


def _may_be_a_taken_port(error: BaseException) -> bool:
    """Whether a cluster that failed to start with this error deserves a second try, on new ports.

    Another program can take a port between our choice of it and a server's start. TensorFlow has no
    error of its own for that, so any failure counts, except a hang and those with a known cause.
    """
    has_hung = isinstance(error.__cause__, ProcessLost) and error.__cause__.hung
    return type(error) is CannotRun and not has_hung
