"""The child's end of the proxy for downloads: it opens a port, and points HTTP clients at it."""

from __future__ import annotations

import os
import socket
from pathlib import Path

from distcheck.conformance.processes.channel import unix_socket_path

AUTHORITY = "authority.pem"
"""The certificate by which clients trust the proxy, in the proxy's folder."""
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_BYPASS_VARIABLES = ("no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY")
AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_PLAIN_DOWNLOADS = {
    "HF_HUB_DISABLE_XET": "1",
    "HF_HUB_ENABLE_HF_TRANSFER": "0",
    "NO_GCE_CHECK": "true",  # TensorFlow would ask for a cloud's credentials, for a minute.
}


def use(proxy_folder: str, sandbox_folder: str) -> str:
    """Points this process's HTTP clients at the download proxy, and returns its `HOST:PORT`.

    The port is opened here and handed to the proxy, since this process may be in a network
    namespace of its own.
    """
    with (
        socket.create_server(("127.0.0.1", 0), backlog=128) as port,
        socket.socket(socket.AF_UNIX) as proxy,
        unix_socket_path(proxy_folder) as address,
    ):
        proxy.connect(address)
        socket.send_fds(proxy, [os.fsencode(sandbox_folder)], [port.fileno()])
        endpoint = "{}:{}".format(*port.getsockname())
    for name in _BYPASS_VARIABLES:
        os.environ.pop(name, None)
    authority, wget = f"{proxy_folder}/{AUTHORITY}", Path(sandbox_folder, "wgetrc")
    wget.write_bytes(os.fsencode(f"ca_certificate = {authority}\n"))
    os.environ.update(dict.fromkeys(_PROXY_VARIABLES, f"http://{endpoint}"))
    os.environ.update(dict.fromkeys(AUTHORITY_VARIABLES, authority))
    os.environ.update(_PLAIN_DOWNLOADS, SYSTEM_WGETRC=str(wget))
    return endpoint
