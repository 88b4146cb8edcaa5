"""A sandboxed program can download, and talk to itself. Nothing else gets out."""

import select
import shutil
import socket
import sys

import pytest
import systems
from servers import web_server

PYTHON = (sys.executable, "-c")
CLIENT = """if True:
    import sys, urllib.error, urllib.request
    for method, url in zip(sys.argv[1::2], sys.argv[2::2]):
        body = None if method in ("GET", "HEAD") else b"secret"
        try:
            print(urllib.request.urlopen(urllib.request.Request(url, body, method=method)).read())
        except urllib.error.HTTPError as error:
            print(error.code)
"""


@pytest.mark.parametrize("secure", [False, True])
def test_only_get_and_head_reach_a_server(sandboxed, tmp_path, secure):
    authority = tmp_path / "authority.pem"
    with web_server(authority if secure else None) as server:
        asked = [
            ("GET", "/moved"),
            ("HEAD", "/data"),
            ("POST", "/a"),
            ("PUT", "/b"),
            ("DELETE", "/c"),
        ]
        words = [word for method, path in asked for word in (method, server.url + path)]
        done = sandboxed(*PYTHON, CLIENT, *words, SSL_CERT_FILE=str(authority))
    assert server.heard == ["GET /moved", "GET /data", "HEAD /data"]
    blocked = [f"blocked: a {method} to {server.host}" for method, _ in asked[2:]]
    assert done.out.splitlines() == ["b'rows'", "b''", "403", "403", "403", *blocked], done.err


def test_the_real_servers_certificate_is_verified(sandboxed, tmp_path):
    with web_server(tmp_path / "unknown.pem") as server:
        done = sandboxed(*PYTHON, CLIENT, "GET", server.url)
    assert (server.heard, "CERTIFICATE_VERIFY_FAILED" in done.out) == ([], True)


def test_a_download_is_made_once_and_a_busy_server_is_asked_again(sandboxed):
    with web_server(busy_at=[1]) as server:
        done = sandboxed(*PYTHON, CLIENT, *["GET", f"{server.url}/data"] * 3)
    assert (done.out, server.heard) == ("b'rows'\n" * 3, ["GET /data"] * 2)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_a_child_process_can_download_but_not_upload(sandboxed, tmp_path):
    with web_server(authority := tmp_path / "authority.pem") as server:
        options = ["", "-d x", "-X GET -d x", "--noproxy '*'"]
        script = "; ".join(f"curl -sf {words} {server.url}/a" for words in options)
        done = sandboxed("sh", "-c", script, SSL_CERT_FILE=str(authority))
    assert (done.out[:4], server.heard) == ("rows", ["GET /a"])


@pytest.mark.parametrize("system", systems.WITH_A_SANDBOX)
def test_no_socket_of_another_process_gets_anything(sandboxed, tmp_path, system):
    with (
        socket.create_server(("127.0.0.1", 0)) as stream,
        socket.socket(type=socket.SOCK_DGRAM) as datagrams,
        socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as local,
    ):
        datagrams.bind(("127.0.0.1", 0))
        tcp, udp = stream.getsockname(), datagrams.getsockname()
        code = f"""if True:
            from socket import *
            for attempt in (
                lambda: create_connection({tcp}),
                lambda: socket().sendto(b"x", MSG_FASTOPEN, {tcp}),
                lambda: socket(type=SOCK_DGRAM).sendto(b"x", {udp}),
                lambda: socket(type=SOCK_DGRAM).sendmsg([b"x"], [], 0, {udp}),
                lambda: socket(AF_UNIX).connect("../s"),
            ):
                try:
                    print(attempt())
                except OSError as error:
                    print("refused")
        """
        done = sandboxed(*PYTHON, code, system=system)
        assert select.select([stream, datagrams, local], [], [], 0)[0] == []
    names = ["{}:{}".format(*tcp), "{}:{}".format(*udp), "../s"]
    blocked = [f"blocked: a connection to {name}" for name in names]
    assert done.out.splitlines() == ["refused", "refused", "1", "refused", "refused", *blocked]


def test_a_question_to_a_name_server_names_the_host(sandboxed):
    question = bytes(12) + b"\x02db\x07invalid\x00"
    code = f"""if True:
        from socket import *
        server = socket(type=SOCK_DGRAM)
        server.bind(("127.0.0.153", 53))
        client = socket(type=SOCK_DGRAM)
        client.connect(server.getsockname())
        client.send({question!r})
    """
    done = sandboxed(*PYTHON, code)
    if "PermissionError" in done.err:
        pytest.skip("only root may have a name server of its own")
    assert done.out == "blocked: a connection to db.invalid\n"


@pytest.mark.parametrize("options", [(), ("--network",)])
def test_its_own_server_is_on_the_loopback_and_can_be_reached(sandboxed, options):
    code = """if True:
        import socket
        server = socket.create_server(("", 0))
        socket.create_connection(server.getsockname()).send(b"x")
        print(server.getsockname()[0], server.accept()[0].recv(1))
    """
    assert sandboxed(*options, *PYTHON, code).out == "127.0.0.1 b'x'\n"


def test_with_the_network_a_post_gets_through(sandboxed):
    with web_server() as server:
        sandboxed("--network", *PYTHON, CLIENT, "POST", f"{server.url}/run")
    assert server.heard == ["POST /run secret"]
