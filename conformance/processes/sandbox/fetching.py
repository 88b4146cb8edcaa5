"""Fetches what the sandbox asks for. A repeated request gets the same answer, on any side."""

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

_PAUSES = (0.5, 2.0)
"""The seconds before each further try, when a server has answered that it is busy."""
_BUSY = (429, 500, 502, 503, 504)
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 16
_OF_ONE_CONNECTION = ("connection", "keep-alive", "te", "transfer-encoding", "host")
_METADATA_SERVICES = (
    *("metadata", "metadata.google.internal", "metadata.goog", "instance-data"),
    *("fd00:ec2::254", "100.100.100.200"),
)
"""Besides the link-local addresses."""


class Unavailable(Exception):
    """The server gave no answer. The message says why."""


class Response(NamedTuple):
    status: int
    reason: str
    headers: list[tuple[str, str]]
    body: Iterator[bytes]


class Fetcher:
    """Follows the user's own settings for proxies and certificates. Redirects are passed back."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._stored: dict[tuple[object, ...], tuple[Response, str]] = {}
        """The complete responses so far, each with the file that has its body."""

    def fetch(self, method: str, url: str, headers: Message) -> Response:
        key = (method, url, *sorted(_end_to_end(headers)))
        if key in self._stored:
            response, path = self._stored[key]
            return response._replace(body=_chunks(open(path, "rb")))
        _require_a_server_of_files(url)
        request = urllib.request.Request(url, None, dict(_end_to_end(headers)), method=method)
        answer = _ask(request)
        for pause in _PAUSES:
            if answer.status in _BUSY:
                answer.close()
                time.sleep(pause)
                answer = _ask(request)
        response = Response(answer.status, answer.reason, _end_to_end(answer.headers), iter([]))
        if answer.status in (200, 206) and "no-store" not in answer.getheader("Cache-Control", ""):
            return response._replace(body=self._storing(key, response, answer))
        return response._replace(body=_chunks(answer))

    def _storing(
        self, key: tuple[object, ...], response: Response, answer: http.client.HTTPResponse
    ) -> Iterator[bytes]:
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as copy:
            for chunk in _chunks(answer):
                copy.write(chunk)
                yield chunk
        if not answer.length:  # Otherwise the server has broken off.
            self._stored[key] = response, copy.name


def _require_a_server_of_files(url: str) -> None:
    """A cloud's metadata service hands out credentials in answer to a GET."""
    host = urllib.parse.urlsplit(url).hostname or ""
    is_metadata = host.rstrip(".") in _METADATA_SERVICES
    with contextlib.suppress(ValueError):
        is_metadata |= ipaddress.ip_address(host).is_link_local
    if is_metadata:
        raise Unavailable("it is a cloud's metadata service")


def _ask(request: urllib.request.Request) -> http.client.HTTPResponse:
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    if request.type == "https":
        opener.add_handler(urllib.request.HTTPSHandler(context=_trusting_what_the_user_does()))
    try:
        answer: http.client.HTTPResponse = opener.open(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.URLError as error:
        raise Unavailable(str(error.reason)) from None
    except (OSError, http.client.HTTPException) as error:
        raise Unavailable(str(error)) from None
    return answer


def _trusting_what_the_user_does() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for path in {os.environ.get(name, "") for name in AUTHORITY_VARIABLES}:
        if os.path.isfile(path):
            context.load_verify_locations(path)
    return context


def _end_to_end(headers: Message) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, value in headers.items()
        if name.lower() not in _OF_ONE_CONNECTION and not name.lower().startswith("proxy-")
    ]


def _chunks(source: IO[bytes]) -> Iterator[bytes]:
    with source:
        while chunk := source.read(_CHUNK_BYTES):
            yield chunk
