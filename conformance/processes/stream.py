"""Runs a generator in a child, or in every rank of MPI, and hands over what it yields."""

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
from distcheck.conformance.processes.messages import Doing, Done, Generate, Proceed
from distcheck.conformance.processes.supervisor import Supervisor


class Stream:
    """Yields the messages of one rank. All ranks take each step together."""

    def __init__(
        self,
        function: Callable[[Any], Iterator[Message]],
        request: messages.CheckKernel | messages.TimeAllReduce,
        mpi_ranks: int = 0,
        launcher: str = mpi.LAUNCHER,
    ) -> None:
        self._first = Generate(function=Address.of(function), request=request)
        self._mpi_ranks, self._launcher = mpi_ranks, launcher
        self.output = ""
        """What the child printed on its way to the latest message, or before it was lost."""

    def __iter__(self) -> Iterator[Message]:
        with closing(Supervisor()) as supervisor, closing(Children(supervisor, serve)) as children:
            count = self._mpi_ranks
            launcher = mpi.launcher(count, supervisor.folder, self._launcher) if count else []
            read, seconds = 0, STARTUP_SECONDS
            message: Message = self._first
            try:
                ranks = children.start(count or 1, launcher)
                while True:
                    for rank in ranks:
                        rank.channel.send(message if message is self._first else Proceed())
                    if isinstance(message, Done):
                        children.let_end()  # Ranks that are cut short leave shared memory behind.
                        return
                    message = children.hear_all(ranks, Message, seconds)[0]
                    seconds = message.seconds if isinstance(message, Doing) else STARTUP_SECONDS
                    self.output, read = children.log(read), children.log_size()
                    yield message
            except ProcessLost:
                lines = children.log(read).splitlines()  # Ranks repeat each other.
                self.output = "\n".join(dict.fromkeys(filter(None, lines)))
                raise


def serve(channel: Channel) -> None:
    """The child's side."""
    job = channel.receive(Generate)
    for message in job.function.load()(job.request):
        channel.ask(message, Proceed)
    channel.ask(Done(), Proceed)
