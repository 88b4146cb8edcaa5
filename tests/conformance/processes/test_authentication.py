"""Only a process that has the secret is let in, or told anything."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.message import Message
from distcheck.conformance.processes import authentication, channel


@pytest.fixture
def listening():
    """Yields a function that connects, and one that serves the listener until it is idle."""
    listener = socket.create_server(("127.0.0.1", 0))
    own = authentication.AuthenticatingListener(listener, "secret")
    with contextlib.closing(own), contextlib.ExitStack() as stack:

        def serve():
            admitted = []
            while ready := channel.Deadline(0.25).wait_readable(own.sockets):
                admitted += map(stack.enter_context, filter(None, [own.handle(ready[0])]))
            return admitted

        yield lambda: stack.enter_context(socket.create_connection(listener.getsockname())), serve


def heard(connection):
    with contextlib.suppress(ConnectionError):
        return connection.recv(100)
    return b""


def test_a_silent_stranger_does_not_keep_a_child_out(listening):
    connect, serve = listening
    connect()
    with ThreadPoolExecutor() as threads:
        handshake = threads.submit(authentication.handshake, connect(), "secret")
        assert len(serve()) == 1
        handshake.result()


@pytest.mark.parametrize("data", [b"\0" * 64, b'["Hello", {"pid": 1}]\n' * 9])
def test_a_connection_without_the_secret_gets_nothing(listening, data):
    connect, serve = listening
    (stranger := connect()).sendall(data)
    assert (serve(), heard(stranger)) == ([], b"")


def first_words(secret):
    """What a child says to something that then answers with its own words."""
    ours, theirs = socket.socketpair()
    with ours, theirs, ThreadPoolExecutor() as threads:
        handshake = threads.submit(authentication.handshake, theirs, secret)
        ours.sendall((words := ours.recv(64))[32:])
        with pytest.raises(ConnectionError):
            handshake.result()
    return words


def test_a_child_trusts_no_impostor_and_its_words_work_only_once(listening):
    connect, serve = listening
    words = first_words("secret")
    for said, admitted in (first_words("another"), 0), (words, 1), (words, 0):
        connect().sendall(said)
        assert len(serve()) == admitted


def test_a_message_has_a_limit(monkeypatch):
    monkeypatch.setattr(channel, "MOST_BYTES", 1000)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"x" * 2000)
        with pytest.raises(CannotRun, match="a message of more than"):
            channel.Channel(ours).receive(Message, 5)
