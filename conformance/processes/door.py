"""How a child connects to the controller. Each proves that it has the secret, and never sends it.

The child speaks first: a fresh number, and its signature. Until that has been verified the
controller says nothing, and parses nothing. It answers with a signature of its own.
"""

from __future__ import annotations

import contextlib
import hmac
import secrets
import socket

_BYTES = 32
_MOST_STRANGERS = 256
_LIVELINESS = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 3, "TCP_USER_TIMEOUT": 20_000, "TCP_NODELAY": 1}
"""With these, the system ends a connection 20 s after the other host was last heard of."""


def _signed(secret: str, speaker: bytes, number: bytes) -> bytes:
    return hmac.digest(secret.encode(), speaker + number, "sha256")


def _watch(connection: socket.socket) -> None:
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _LIVELINESS.keys() & vars(socket).keys():
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _LIVELINESS[name])


def knock(connection: socket.socket, secret: str) -> None:
    """The child's side. Raises OSError unless it is let in by someone who has the secret."""
    _watch(connection)
    number = secrets.token_bytes(_BYTES)
    connection.sendall(number + _signed(secret, b"child", number))
    connection.settimeout(None)
    answer = connection.recv(_BYTES, socket.MSG_WAITALL)
    if not hmac.compare_digest(answer, _signed(secret, b"controller", number)):
        raise ConnectionError("what answers there does not share the secret")


class Door:
    """The controller's side. A stranger who stays silent holds nobody up."""

    def __init__(self, listener: socket.socket, secret: str) -> None:
        self._listener, self._secret = listener, secret
        self._strangers: dict[socket.socket, bytes] = {}
        self._numbers: set[bytes] = set()

    @property
    def sockets(self) -> list[socket.socket]:
        return [self._listener, *self._strangers]

    def attend(self, ready: socket.socket) -> socket.socket | None:
        """Takes one of `sockets` that can be read. Returns a connection that has been let in."""
        with contextlib.suppress(OSError):
            if ready is self._listener:
                self._strangers[ready.accept()[0]] = b""
                if len(self._strangers) > _MOST_STRANGERS:
                    self._turn_away(next(iter(self._strangers)))
                return None
            more = ready.recv(2 * _BYTES - len(self._strangers[ready]))
            heard = self._strangers[ready] = self._strangers[ready] + more
            if more and len(heard) < 2 * _BYTES:
                return None
            number, signature = heard[:_BYTES], heard[_BYTES:]
            is_right = hmac.compare_digest(signature, _signed(self._secret, b"child", number))
            if is_right and number not in self._numbers:
                self._numbers.add(number)
                _watch(ready)
                ready.sendall(_signed(self._secret, b"controller", number))
                del self._strangers[ready]
                return ready
        if ready in self._strangers:
            self._turn_away(ready)
        return None

    def _turn_away(self, stranger: socket.socket) -> None:
        del self._strangers[stranger]
        stranger.close()

    def close(self) -> None:
        for connection in self.sockets:
            connection.close()
