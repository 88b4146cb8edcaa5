"""Makes the download proxy's requests to the real servers."""

from __future__ import annotations

import contextlib
import http.client
import ipaddress
import os
import ssl
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from email.message import Message
from typing import IO, NamedTuple

from distcheck.conformance.processes.sandbox.proxy_settings import AUTHORITY_VARIABLES

_RETRY_DELAYS = (0.5, 2.0)
"""The seconds before each further try, when a server has answered that it is busy."""
_BUSY = (429, 500, 502, 503, 504)
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 16
_HOP_BY_HOP_HEADERS = ("connection", "keep-alive", "te", "transfer-encoding", "host")
_METADATA_SERVICES = (
    *("metadata", "metadata.google.internal", "metadata.goog", "instance-data"),
    *("fd00:ec2::254", "100.100.100.200"),
)
"""The hosts of clouds' metadata services, besides the link-local addresses."""


class Unavailable(Exception):
    """A download for which the server gave no answer. The message says why."""


class Response(NamedTuple):
    """A server's HTTP response, whose body is read in chunks."""

    status: int
    reason: str
    headers: list[tuple[str, str]]
    body: Iterator[bytes]


class Fetcher:
    """An HTTP client that caches responses, so that both sides of `equiv` get the same data.

    It follows the user's settings for proxies and certificates. It does not follow redirects.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._cache: dict[tuple[object, ...], tuple[Response, str]] = {}
        """The complete responses so far, each with the file that has its body."""

    def fetch(self, method: str, url: str, headers: Message) -> Response:
        key = (method, url, *sorted(_end_to_end(headers)))
        if key in self._cache:
            response, path = self._cache[key]
            return response._replace(body=_chunks(open(path, "rb")))
        _refuse_metadata_service(url)
        request = urllib.request.Request(url, None, dict(_end_to_end(headers)), method=method)
        answer = _send(request)
        for pause in _RETRY_DELAYS:
            if answer.status in _BUSY:
                answer.close()
                time.sleep(pause)
                answer = _send(request)
        response = Response(answer.status, answer.reason, _end_to_end(answer.headers), iter([]))
        if answer.status in (200, 206) and "no-store" not in answer.getheader("Cache-Control", ""):
            return response._replace(body=self._caching(key, response, answer))
        return response._replace(body=_chunks(answer))

    def _caching(
        self, key: tuple[object, ...], response: Response, answer: http.client.HTTPResponse
    ) -> Iterator[bytes]:
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as copy:
            for chunk in _chunks(answer):
                copy.write(chunk)
                yield chunk
        if not answer.length:  # Otherwise the server has broken off.
            self._cache[key] = response, copy.name


def _refuse_metadata_service(url: str) -> None:
    """A cloud's metadata service hands out credentials in answer to a GET."""
    host = urllib.parse.urlsplit(url).hostname or ""
    is_metadata = host.rstrip(".") in _METADATA_SERVICES
    with contextlib.suppress(ValueError):
        is_metadata |= ipaddress.ip_address(host).is_link_local
    if is_metadata:
        raise Unavailable("it is a cloud's metadata service")


def _send(request: urllib.request.Request) -> http.client.HTTPResponse:
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    if request.type == "https":
        opener.add_handler(urllib.request.HTTPSHandler(context=_users_tls_context()))
    try:
        answer: http.client.HTTPResponse = opener.open(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.URLError as error:
        raise Unavailable(str(error.reason)) from None
    except (OSError, http.client.HTTPException) as error:
        raise Unavailable(str(error)) from None
    return answer


def _users_tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for path in {os.environ.get(name, "") for name in AUTHORITY_VARIABLES}:
        if os.path.isfile(path):
            context.load_verify_locations(path)
    return context


def _end_to_end(headers: Message) -> list[tuple[str, str]]:
    """Returns the headers that a proxy passes on."""
    return [
        (name, value)
        for name, value in headers.items()
        if name.lower() not in _HOP_BY_HOP_HEADERS and not name.lower().startswith("proxy-")
    ]


def _chunks(source: IO[bytes]) -> Iterator[bytes]:
    with source:
        while chunk := source.read(_CHUNK_BYTES):
            yield chunk
