"""What a repro needs besides the kernel. It imports nothing of distcheck."""

import json
import os
import socket
import subprocess
import sys
import time
from typing import Any

import ml_dtypes  # noqa: F401  (It gives NumPy the dtype bfloat16.)
import numpy as np

PATIENCE_SECONDS = 120


def introduce(rank: int, ports: list[int]) -> None:
    """Sets the variables by which TensorFlow and PyTorch find the other ranks."""
    workers = [f"127.0.0.1:{port}" for port in ports]
    config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}}
    os.environ.update(TF_CONFIG=json.dumps(config), no_grpc_proxy="127.0.0.1")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    if "TORCHELASTIC_RUN_ID" not in os.environ:  # Or else torchrun has set them.
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(len(ports)))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(ports[0]))


def become_a_rank(ranks: int, launcher: list[str], launched_rank: Any) -> int:
    """Runs this script once for each rank, and returns only there.

    Under a launcher, each process calls `launched_rank` to learn its rank.
    """
    if told := os.environ.get("REPRO_PORTS"):
        rank: int = launched_rank() if launcher else int(sys.argv[1])
        introduce(rank, json.loads(told))
        return rank
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(ranks)]
    os.environ["REPRO_PORTS"] = json.dumps([each.getsockname()[1] for each in listeners])
    for listener in listeners:
        listener.close()
    command = [*launcher, sys.executable, __file__]
    processes = [subprocess.Popen([*command, str(i)]) for i in range(1 if launcher else ranks)]
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        while None in (codes := [p.poll() for p in processes]) and time.monotonic() < deadline:
            deadline = min(deadline, time.monotonic() + 3) if any(codes) else deadline
            time.sleep(0.1)
    finally:
        for process in processes:
            process.terminate()
    sys.exit(f"Wrong. The exit codes are {codes}." if set(codes) != {0} else 0)


def array(numbers: list[str], dtype: str, shape: tuple[int, ...]) -> Any:
    return np.array(numbers, dtype.replace("bfloat16", "float32")).astype(dtype).reshape(shape)


def conclude(rank: int, got: Any, expected: Any, bound: Any, *rounded: Any) -> None:
    """`rounded` is the least and the most that a mean of integers may be in their own dtype."""
    is_right = (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if rounded and (got.shape, got.dtype) == (expected.shape, rounded[0].dtype):
        is_right = ((rounded[0] <= got) & (got <= rounded[1])).all()
    elif is_right:
        with np.errstate(all="ignore"):
            close = (got == expected) | (got != got) & (expected != expected)
            if expected.dtype.kind not in "iu":
                close |= abs(got.astype(np.clongdouble) - expected.astype(np.clongdouble)) <= bound
            if expected.dtype.kind == "c":
                close |= ~np.isfinite(got) & ~np.isfinite(expected)
        is_right = close.all()
    if not is_right:
        sys.exit(f"Rank {rank} expected\n{expected!r}\nand got\n{got!r}")
