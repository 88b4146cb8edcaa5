"""Only a process that has the secret is let in, or told anything."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.message import Message
from distcheck.conformance.processes import channel, door


@pytest.fixture
def entrance():
    """Yields a function that connects, and one that attends the door until it is quiet."""
    listener = socket.create_server(("127.0.0.1", 0))
    with contextlib.closing(door.Door(listener, "secret")) as own, contextlib.ExitStack() as stack:

        def attend():
            admitted = []
            while ready := channel.Deadline(0.25).listen(own.sockets):
                admitted += map(stack.enter_context, filter(None, [own.attend(ready[0])]))
            return admitted

        yield lambda: stack.enter_context(socket.create_connection(listener.getsockname())), attend


def heard(connection):
    with contextlib.suppress(ConnectionError):
        return connection.recv(100)
    return b""


def test_a_silent_stranger_does_not_keep_a_child_out(entrance):
    connect, attend = entrance
    connect()
    with ThreadPoolExecutor() as threads:
        knocking = threads.submit(door.knock, connect(), "secret")
        assert len(attend()) == 1
        knocking.result()


@pytest.mark.parametrize("data", [b"\0" * 64, b'["Hello", {"pid": 1}]\n' * 9])
def test_a_connection_without_the_secret_gets_nothing(entrance, data):
    connect, attend = entrance
    (stranger := connect()).sendall(data)
    assert (attend(), heard(stranger)) == ([], b"")


def first_words(secret):
    """What a child says to something that then answers with its own words."""
    ours, theirs = socket.socketpair()
    with ours, theirs, ThreadPoolExecutor() as threads:
        knocking = threads.submit(door.knock, theirs, secret)
        ours.sendall((words := ours.recv(64))[32:])
        with pytest.raises(ConnectionError):
            knocking.result()
    return words


def test_a_child_trusts_no_impostor_and_its_words_work_only_once(entrance):
    connect, attend = entrance
    words = first_words("secret")
    for said, admitted in (first_words("another"), 0), (words, 1), (words, 0):
        connect().sendall(said)
        assert len(attend()) == admitted


def test_a_message_has_a_limit(monkeypatch):
    monkeypatch.setattr(channel, "MOST_BYTES", 1000)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"x" * 2000)
        with pytest.raises(CannotRun, match="a message of more than"):
            channel.Channel(ours).receive(Message, 5)
