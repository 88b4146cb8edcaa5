"""A small cluster made of namespaces. Each host has its own network, name and temporary folder.

The hosts reach one another and nothing else. A router on the head carries their packets, and can
delay or drop them. A daemon on each stands in for sshd, so that nothing there descends from the
process that asks for it. Run as a program, this file is the router, the daemon or ssh.
"""

import collections
import contextlib
import fcntl
import os
import select
import shlex
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

ADDRESSES = {"head": "10.9.0.1", "a": "10.9.0.2", "b": "10.9.0.3", "c": "10.9.0.4"}
HEAD, *NODES = ADDRESSES
_ME = [sys.executable, __file__]
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def lacking():
    """Why there can be no such cluster here, or nothing."""
    trial = "unshare -r -n -m -u nsenter ip tuntap add name t0 mode tun && command -v mpiexec.hydra"
    done = subprocess.run(trial, shell=True, capture_output=True, text=True)
    return f"it needs namespaces, TUN and MPICH: {done.stderr}" if done.returncode else ""


class Cluster(contextlib.ExitStack):
    def __init__(self, delay=0.0):
        super().__init__()
        self.folder = folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (folder / "t").mkdir()
        (folder / "hosts").write_text("".join(f"{a} {name}\n" for name, a in ADDRESSES.items()))
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {shlex.join(_ME)} ssh {folder} "$@"\n')
        (folder / "ssh").chmod(0o755)
        self.callback(self._end)
        self._daemons = {}
        self._start(HEAD, ["unshare", "-r", "-n", "-m", "-u", *_ME, "route", folder, delay])
        for name in NODES:
            self._start(
                name, [*self.on(HEAD), "unshare", "-n", "-m", "-u", *_ME, "serve", folder, name]
            )
            self._do(HEAD, f"ip link set to-{name} netns {self._daemons[name].pid}")
            self._do(name, f"mount -t tmpfs tmpfs {folder}/t")
        for name, address in ADDRESSES.items():
            self._do(
                name,
                f"ip link set lo up && ip addr add {address}/24 dev to-{name} && "
                f"ip link set to-{name} mtu 60000 up && mount --bind {folder}/hosts /etc/hosts",
            )
        self.launcher = f"mpiexec -launcher-exec {folder}/ssh -hosts {','.join(NODES)} -n {{n}}"

    def _start(self, name, command):
        daemon = self._daemons[name] = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE
        )
        with daemon.stdout:
            assert daemon.stdout.readline() == b"ready\n"

    def _do(self, name, line):
        subprocess.run([*self.on(name), "sh", "-c", line], check=True)

    def on(self, name):
        """What to put before a command."""
        enter = ["nsenter", "-t", str(self._daemons[name].pid), "-U", "-n", "-m", "-u"]
        return [*enter, "--preserve-credentials", "--wd=.", "env", f"TMPDIR={self.folder}/t"]

    def cut_off(self, name):
        (self.folder / f"cut-{ADDRESSES[name]}").touch()

    def switch_off(self, name):
        self.cut_off(name)
        self._kill([*self.processes(name), psutil.Process(self._daemons[name].pid)])

    def processes(self, name):
        """All on a host but its daemon."""
        found, daemon = [], self._daemons[name].pid
        with contextlib.suppress(OSError):
            network = os.readlink(f"/proc/{daemon}/ns/net")
            for process in psutil.process_iter():
                with contextlib.suppress(OSError):
                    if (
                        process.pid != daemon
                        and os.readlink(f"/proc/{process.pid}/ns/net") == network
                    ):
                        found.append(process)
        return found

    def temporary_files(self, name):
        return os.listdir(f"/proc/{self._daemons[name].pid}/root{self.folder}/t")

    def _kill(self, processes):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _end(self):
        for name, daemon in self._daemons.items():
            self._kill(self.processes(name))
            daemon.kill()
            daemon.wait()


def route(folder, delay):
    devices, waiting = {}, collections.deque()
    for name, address in ADDRESSES.items():
        devices[address] = os.open("/dev/net/tun", os.O_RDWR)
        request = struct.pack("16sH22x", f"to-{name}".encode(), _TUN_WITHOUT_HEADER)
        fcntl.ioctl(devices[address], _TUNSETIFF, request)
    socket.sethostname(HEAD)
    print("ready", flush=True)
    while True:
        pause = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        for device in select.select(devices.values(), [], [], pause)[0]:
            try:
                waiting.append((time.monotonic() + float(delay), os.read(device, 1 << 16)))
            except OSError:  # Its host is gone.
                devices = {address: d for address, d in devices.items() if d != device}
        while waiting and waiting[0][0] <= time.monotonic():
            packet = waiting.popleft()[1]
            ends = [socket.inet_ntoa(packet[start : start + 4]) for start in (12, 16)]
            if not any(os.path.exists(f"{folder}/cut-{end}") for end in ends):
                with contextlib.suppress(KeyError, OSError):
                    os.write(devices[ends[1]], packet)


def serve(folder, name):
    def execute(connection):
        line, streams, *_ = socket.recv_fds(connection, 1 << 16, 3)
        fresh = {"PATH": os.environ["PATH"], "TMPDIR": f"{folder}/t"}
        given = dict(zip(["stdin", "stdout", "stderr"], streams, strict=True))
        process = subprocess.Popen(line, shell=True, env=fresh, start_new_session=True, **given)
        for stream in streams:
            os.close(stream)
        with connection, contextlib.suppress(OSError):
            connection.send(bytes([process.wait() != 0]))

    socket.sethostname(name)
    listener = socket.create_server(f"{folder}/{name}", family=socket.AF_UNIX)
    print("ready", flush=True)
    while True:
        threading.Thread(target=execute, args=[listener.accept()[0]]).start()


def ssh(folder, *words):
    name, *command = (word for word in words if word != "-x")
    connection = socket.socket(socket.AF_UNIX)
    if os.path.exists(f"{folder}/cut-{ADDRESSES[name]}"):
        sys.exit(f"ssh: no route to {name}")
    connection.connect(f"{folder}/{name}")
    socket.send_fds(connection, [" ".join(command).encode()], [0, 1, 2])
    sys.exit(connection.recv(1) != b"\0")


if __name__ == "__main__":
    {"route": route, "serve": serve, "ssh": ssh}[sys.argv[1]](*sys.argv[2:])
