"""The proxy that serves a sandbox's downloads from outside it, by HTTP GET and HEAD only.

To see the method of an HTTPS request, it has to end the TLS connection itself. It therefore makes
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

from distcheck.conformance.processes.channel import socket_in
from distcheck.conformance.processes.sandbox.fetching import Fetcher, Response, Unavailable
from distcheck.conformance.processes.sandbox.proxy_settings import AUTHORITY
from distcheck.conformance.processes.sandbox.settings import BlockedList

_LONGEST_PATH = 4096
_CHUNK_BYTES = 1 << 16


class DownloadProxy:
    """Serves in threads of this process, until it is closed."""

    def __init__(self, temporary_folder: Path | str) -> None:
        self.folder = tempfile.mkdtemp(prefix="downloads-", dir=temporary_folder)
        self.fetcher = Fetcher(self.folder)
        self._authority = trustme.CA(organization_name="distcheck")
        self._authority.cert_pem.write_to_path(f"{self.folder}/{AUTHORITY}")
        self.tls_for = functools.cache(self._tls_for)
        self._sockets = selectors.DefaultSelector()
        with socket_in(self.folder) as address:
            self._reception = socket.create_server(address, family=socket.AF_UNIX, backlog=128)
        self._sockets.register(self._reception, selectors.EVENT_READ)
        threading.Thread(target=self._serve, daemon=True).start()

    def _tls_for(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(host).configure_cert(context)
        return context

    def _serve(self) -> None:
        with contextlib.suppress(OSError):  # That is how `close` ends it.
            while True:
                for ready, _ in self._sockets.select():
                    assert isinstance(ready.fileobj, socket.socket)
                    connection = ready.fileobj.accept()[0]
                    if ready.fileobj is self._reception:
                        self._take_port(connection)
                    else:
                        client = (connection, ready.data)
                        threading.Thread(target=self._attend, args=client, daemon=True).start()
        for registered in list(self._sockets.get_map().values()):
            assert isinstance(registered.fileobj, socket.socket)
            registered.fileobj.close()
        self._sockets.close()

    def _take_port(self, child: socket.socket) -> None:
        with child:
            folder, ports, *_ = socket.recv_fds(child, _LONGEST_PATH, 1)
        for port in ports:
            self._sockets.register(
                socket.socket(fileno=port), selectors.EVENT_READ, os.fsdecode(folder)
            )

    def _attend(self, connection: socket.socket, sandbox_folder: str) -> None:
        with connection, contextlib.suppress(OSError, http.client.HTTPException, ValueError):
            _Client(connection, self, BlockedList(sandbox_folder))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._reception.shutdown(socket.SHUT_RDWR)


class _Client(http.server.BaseHTTPRequestHandler):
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
        """Without the rest of the URL, which may hold a secret."""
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
        except OSError:  # It speaks no TLS, or trusts only certificates of its own choice.
            self._blocked.add("network", f"a connection to {self.path}")
            return
        with tunnel:
            _Client(tunnel, self._proxy, self._blocked, origin)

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
            self._say_no(f"distcheck could not download from {self._host}: {error}")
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
            unread -= len(chunk)  # The client listens only once it has sent everything.
        self._say_no(f"distcheck's sandbox lets no {self.command} through to {self._host}")

    def _say_no(self, why: str) -> None:
        """With this status, clients do not try again."""
        self.send_error(403, " ".join(why.split()).encode("ascii", "replace").decode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
