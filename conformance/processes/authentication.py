"""The handshake by which a child and the controller prove to each other that they share a secret.

The secret itself is never sent. The child sends a nonce and its HMAC. The controller sends nothing
and parses nothing until it has verified that HMAC, and then answers with an HMAC of its own.
"""

from __future__ import annotations

import contextlib
import hmac
import secrets
import socket

_BYTES = 32
_MOST_PENDING = 256
_KEEPALIVE_OPTIONS = {
    "TCP_KEEPIDLE": 5,
    "TCP_KEEPINTVL": 3,
    "TCP_USER_TIMEOUT": 20_000,
    "TCP_NODELAY": 1,
}
"""With these, the kernel ends a connection once the other host has been silent for 20 s."""


def _signature(secret: str, role: bytes, nonce: bytes) -> bytes:
    return hmac.digest(secret.encode(), role + nonce, "sha256")


def _enable_keepalive(connection: socket.socket) -> None:
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE_OPTIONS.keys() & vars(socket).keys():
            connection.setsockopt(
                socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE_OPTIONS[name]
            )


def handshake(connection: socket.socket, secret: str) -> None:
    """Authenticates a child's new connection. Raises OSError if either end lacks the secret."""
    _enable_keepalive(connection)
    nonce = secrets.token_bytes(_BYTES)
    connection.sendall(nonce + _signature(secret, b"child", nonce))
    connection.settimeout(None)
    answer = connection.recv(_BYTES, socket.MSG_WAITALL)
    if not hmac.compare_digest(answer, _signature(secret, b"controller", nonce)):
        raise ConnectionError("what answers there does not share the secret")


class AuthenticatingListener:
    """The controller's listening socket, which admits only connections that pass the handshake.

    It never waits for a connection, so one that stays silent delays no other.
    """

    def __init__(self, listener: socket.socket, secret: str) -> None:
        self._listener, self._secret = listener, secret
        self._pending: dict[socket.socket, bytes] = {}
        """The unverified connections, each with the bytes that it has sent so far."""
        self._used_nonces: set[bytes] = set()

    @property
    def sockets(self) -> list[socket.socket]:
        """The sockets to wait on: the listener, and the connections that are still unverified."""
        return [self._listener, *self._pending]

    def handle(self, ready: socket.socket) -> socket.socket | None:
        """Serves one of `sockets` that is readable. Returns it if its handshake has now passed."""
        with contextlib.suppress(OSError):
            if ready is self._listener:
                self._pending[ready.accept()[0]] = b""
                if len(self._pending) > _MOST_PENDING:
                    self._reject(next(iter(self._pending)))
                return None
            more = ready.recv(2 * _BYTES - len(self._pending[ready]))
            received = self._pending[ready] = self._pending[ready] + more
            if more and len(received) < 2 * _BYTES:
                return None
            nonce, signature = received[:_BYTES], received[_BYTES:]
            is_valid = hmac.compare_digest(signature, _signature(self._secret, b"child", nonce))
            if is_valid and nonce not in self._used_nonces:
                self._used_nonces.add(nonce)
                _enable_keepalive(ready)
                ready.sendall(_signature(self._secret, b"controller", nonce))
                del self._pending[ready]
                return ready
        if ready in self._pending:
            self._reject(ready)
        return None

    def _reject(self, connection: socket.socket) -> None:
        del self._pending[connection]
        connection.close()

    def close(self) -> None:
        for connection in self.sockets:
            connection.close()
