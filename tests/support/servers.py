"""Loopback servers that note all that reaches them."""

import contextlib
import http.server
import ssl
import threading

import trustme


class _Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append(f"{self.command} {self.path} {body.decode()}".strip())
        is_busy = len(self.server.heard) in self.server.busy_at
        self.send_response(302 if self.path == "/moved" else 503 if is_busy else 200)
        self.send_header("Location", "/data")
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else b"rows")

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server(authority_file=None, busy_at=()):
    """With a file for its authority's certificate, it speaks HTTPS. `busy_at` counts from 1."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.heard, server.busy_at = [], busy_at
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"{'https' if authority_file else 'http'}://{server.host}"
        if authority_file:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.cert_pem.write_to_path(authority_file)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
