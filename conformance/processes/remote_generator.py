"""Runs a generator in a child process, or in every rank of an MPI job."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from distcheck.adapters.errors import ProcessLost
from distcheck.adapters.message import Message
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.processes import messages, mpi
from distcheck.conformance.processes.channel import Channel
from distcheck.conformance.processes.children import STARTUP_SECONDS, Children
from distcheck.conformance.processes.messages import Done, NextStep, Proceed, RunGenerator
from distcheck.conformance.processes.supervisor import Supervisor


class RemoteGenerator:
    """An iterable over the messages that a generator yields in another process.

    Under MPI it yields the first process's messages, and all ranks take each step together.
    """

    def __init__(
        self,
        function: Callable[[Any], Iterator[Message]],
        request: messages.CheckKernel | messages.TimeAllReduce,
        mpi_ranks: int = 0,
        launcher: str = mpi.LAUNCHER,
    ) -> None:
        self._first = RunGenerator(function=Address.of(function), request=request)
        self._mpi_ranks, self._launcher = mpi_ranks, launcher
        self.output = ""
        """What the child printed on its way to the latest message, or before it was lost."""

    def __iter__(self) -> Iterator[Message]:
        with closing(Supervisor()) as supervisor, closing(Children(supervisor, serve)) as children:
            count = self._mpi_ranks
            launcher = mpi.launcher(count, supervisor.folder, self._launcher) if count else []
            log_offset, seconds = 0, STARTUP_SECONDS
            message: Message = self._first
            try:
                ranks = children.start(count or 1, launcher)
                while True:
                    for rank in ranks:
                        rank.channel.send(message if message is self._first else Proceed())
                    if isinstance(message, Done):
                        # Ranks that are killed leave shared memory behind.
                        children.wait_for_exit()
                        return
                    message = children.receive_from_each(ranks, Message, seconds)[0]
                    seconds = message.seconds if isinstance(message, NextStep) else STARTUP_SECONDS
                    self.output, log_offset = children.log(log_offset), children.log_size()
                    yield message
            except ProcessLost:
                lines = children.log(log_offset).splitlines()  # Ranks repeat each other.
                self.output = "\n".join(dict.fromkeys(filter(None, lines)))
                raise


def serve(channel: Channel) -> None:
    """The child's entry point: sends each message of the generator, and waits for `Proceed`."""
    job = channel.receive(RunGenerator)
    for message in job.function.load()(job.request):
        channel.ask(message, Proceed)
    channel.ask(Done(), Proceed)
