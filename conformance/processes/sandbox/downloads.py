"""The proxy that serves a sandbox's downloads from outside it, by HTTP GET and HEAD only.

To see the method of an HTTPS request, the proxy has to terminate TLS itself. It therefore makes
a certificate authority for the run, whose key is never stored and which only the sandbox trusts.
Its own requests go to the real server, whose certificate it verifies.
"""

from __future__ import annotations

import contextlib
import functools
import http.client
import http.server
import os
import selectors
import socket
import ssl
import tempfile
import threading
import urllib.parse
from pathlib import Path
from typing import Any

import trustme

from distcheck.conformance.processes.channel import unix_socket_path
from distcheck.conformance.processes.sandbox.fetching import Fetcher, Response, Unavailable
from distcheck.conformance.processes.sandbox.proxy_settings import AUTHORITY
from distcheck.conformance.processes.sandbox.settings import BlockedList

_LONGEST_PATH = 4096
_CHUNK_BYTES = 1 << 16


class DownloadProxy:
    """An HTTP proxy for the sandboxes of one run. It serves in threads until it is closed."""

    def __init__(self, temporary_folder: Path | str) -> None:
        self.folder = tempfile.mkdtemp(prefix="downloads-", dir=temporary_folder)
        self.fetcher = Fetcher(self.folder)
        self._authority = trustme.CA(organization_name="distcheck")
        self._authority.cert_pem.write_to_path(f"{self.folder}/{AUTHORITY}")
        self.tls_for = functools.cache(self._tls_for)
        self._sockets = selectors.DefaultSelector()
        with unix_socket_path(self.folder) as address:
            self._control_socket = socket.create_server(address, family=socket.AF_UNIX, backlog=128)
        self._sockets.register(self._control_socket, selectors.EVENT_READ)
        threading.Thread(target=self._serve, daemon=True).start()

    def _tls_for(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(host).configure_cert(context)
        return context

    def _serve(self) -> None:
        with contextlib.suppress(OSError):  # `close` ends the loop in this way.
            while True:
                for ready, _ in self._sockets.select():
                    assert isinstance(ready.fileobj, socket.socket)
                    connection = ready.fileobj.accept()[0]
                    if ready.fileobj is self._control_socket:
                        self._receive_listener(connection)
                    else:
                        client = (connection, ready.data)
                        threading.Thread(target=self._handle, args=client, daemon=True).start()
        for registered in list(self._sockets.get_map().values()):
            assert isinstance(registered.fileobj, socket.socket)
            registered.fileobj.close()
        self._sockets.close()

    def _receive_listener(self, child: socket.socket) -> None:
        """Takes over a listening socket that a child has opened with `proxy_settings.use`."""
        with child:
            folder, listeners, *_ = socket.recv_fds(child, _LONGEST_PATH, 1)
        for listener in listeners:
            self._sockets.register(
                socket.socket(fileno=listener), selectors.EVENT_READ, os.fsdecode(folder)
            )

    def _handle(self, connection: socket.socket, sandbox_folder: str) -> None:
        with connection, contextlib.suppress(OSError, http.client.HTTPException, ValueError):
            _RequestHandler(connection, self, BlockedList(sandbox_folder))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._control_socket.shutdown(socket.SHUT_RDWR)


class _RequestHandler(http.server.BaseHTTPRequestHandler):
    """Answers one request, and then closes the connection."""

    protocol_version = "HTTP/1.1"
    error_content_type, error_message_format = "text/plain", "%(message)s"

    def __init__(
        self,
        connection: socket.socket,
        proxy: DownloadProxy,
        blocked: BlockedList,
        origin: str = "",
    ) -> None:
        """Inside a TLS tunnel, `origin` is what comes before a request's path in its URL."""
        self._proxy, self._blocked, self._origin = proxy, blocked, origin
        super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    @property
    def _host(self) -> str:
        """The request's host, without the rest of the URL, which may hold a secret."""
        authority = urllib.parse.urlsplit(self._origin + self.path).netloc
        return authority.rpartition("@")[2].removesuffix(":443")

    def do_CONNECT(self) -> None:
        self.close_connection = True
        origin = f"https://{self.path.removesuffix(':443')}"
        self.send_response_only(200)
        self.end_headers()
        try:
            context = self._proxy.tls_for(urllib.parse.urlsplit(origin).hostname or "")
            tunnel = context.wrap_socket(self.connection, server_side=True)
        except OSError:  # The client speaks no TLS, or pins its certificates.
            self._blocked.add("network", f"a connection to {self.path}")
            return
        with tunnel:
            _RequestHandler(tunnel, self._proxy, self._blocked, origin)

    def do_GET(self) -> None:
        has_body = self.headers.get("Content-Length", "0") != "0"
        if has_body or "Transfer-Encoding" in self.headers or "Upgrade" in self.headers:
            self._refuse()
            return
        try:
            response = self._proxy.fetcher.fetch(
                self.command, self._origin + self.path, self.headers
            )
        except Unavailable as error:
            self._blocked.add("network", f"a download from {self._host} ({error})")
            self._send_forbidden(f"distcheck could not download from {self._host}: {error}")
        else:
            self._relay(response)

    do_HEAD = do_GET

    def _relay(self, response: Response) -> None:
        if response.status == 401:  # To get a token would take a POST.
            self._blocked.add("network", f"a download from {self._host} (it asks for a login)")
        self.send_response_only(response.status, response.reason)
        for name, value in [*response.headers, ("Connection", "close")]:
            self.send_header(name, value)
        self.end_headers()
        for chunk in response.body:
            self.wfile.write(chunk)

    def __getattr__(self, name: str) -> Any:
        """The base class looks for `do_POST` and its like here."""
        if name.startswith("do_"):
            return self._refuse
        raise AttributeError(name)

    def _refuse(self) -> None:
        self._blocked.add("network", f"a {self.command} to {self._host}")
        unread = int(self.headers.get("Content-Length", 0))
        while unread > 0 and (chunk := self.rfile.read(min(unread, _CHUNK_BYTES))):
            unread -= len(chunk)  # The client reads only once it has sent everything.
        self._send_forbidden(f"distcheck's sandbox lets no {self.command} through to {self._host}")

    def _send_forbidden(self, why: str) -> None:
        """Answers with the status 403, after which clients do not retry."""
        self.send_error(403, " ".join(why.split()).encode("ascii", "replace").decode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
