import math
import socket
import sys

import pytest

from distcheck.adapters.message import Message
from distcheck.adapters.subjects.subject import Subject
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.processes.channel import Channel, Deadline
from distcheck.conformance.processes.messages import ErrorReply, Rank
from distcheck.conformance.runner.messages import FindRank, Records
from distcheck.conformance.suite.records import Record
from distcheck.reports.suite.model import Raised


@pytest.fixture
def ends():
    one, other = socket.socketpair()
    with one, other:
        yield Channel(one), Channel(other)


@pytest.mark.parametrize(
    "message",
    [
        FindRank(subject=Subject("mine", Address("/a:b/mine.py", "make"))),
        ErrorReply(reason="caf\udce9\n\0"),
        Records(records=[Record([{"got": 2**70, "bound": math.inf}], Raised(type="E\udce9"))]),
    ],
    ids=range(3),
)
def test_a_message_arrives_as_it_was_sent(ends, message):
    ends[0].send(message)
    assert ends[1].receive(Message) == message


def test_two_messages_that_arrive_together_are_both_seen(ends):
    sender, receiver = ends
    sender.send(Rank(index=0))
    sender.send(Rank(index=1))
    assert receiver.receive(Rank).index == 0
    assert (receiver.has_message, Deadline(0).wait_readable([receiver.socket])) == (True, [])
    assert receiver.receive(Rank).index == 1
    assert not receiver.has_message


@pytest.mark.parametrize(
    "line", [b'["Done", {}]', b'["Rank", {}]', b'["eval", {}]', b"{}", b"\xff"]
)
def test_anything_but_the_expected_message_is_refused(ends, line):
    ends[0].socket.sendall(line + b"\n")
    with pytest.raises(ValueError):
        ends[1].receive(Rank)


def test_a_closed_end_is_seen_on_receiving_and_not_on_sending(ends):
    ends[0].socket.close()
    ends[1].send(Rank(index=0))
    with pytest.raises(EOFError):
        ends[1].receive(Message)


def test_the_supervisor_imports_nothing_that_starts_a_thread(execute):
    """With a second thread, it could enter a network namespace only as root."""
    code = "import sys, distcheck.conformance.processes.fork_server; print('numpy' in sys.modules)"
    assert execute(sys.executable, "-c", code).out == "False\n"
