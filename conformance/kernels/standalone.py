"""The parts of a repro that runs a kernel with a process for each rank."""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any

import numpy as np

from distcheck.adapters.subjects.ranks import rank_in_environment
from distcheck.conformance.kernels.signatures import by_keyword, parameters_of, world_size_names
from distcheck.conformance.processes.loopback import restrict_to_loopback
from distcheck.conformance.repro.cluster import report_success, start_tasks
from distcheck.reference.collectives.bounds import within


def introduce(rank: int, ports: list[int]) -> None:
    """Sets the variables by which TensorFlow and PyTorch find the other ranks."""
    workers = [f"127.0.0.1:{port}" for port in ports]
    config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}}
    os.environ.update(TF_CONFIG=json.dumps(config), no_grpc_proxy="127.0.0.1")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    if "TORCHELASTIC_RUN_ID" not in os.environ:  # Or else torchrun has set them.
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(len(ports)))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(ports[0]))


def become_a_rank(ranks: int, launcher: list[str]) -> int:
    """Runs this script once for each rank, and returns only there."""
    if "REPRO_FOLDER" not in os.environ:
        start_tasks([("worker", rank) for rank in range(ranks)], ranks, launcher)
    rank = rank_in_environment() if launcher else int(sys.argv[1])
    assert rank is not None, "the launcher has given this process no rank"
    addresses = json.loads(os.environ["REPRO_CLUSTER"])["worker"]
    introduce(rank, [int(address.rpartition(":")[2]) for address in addresses])
    restrict_to_loopback()
    return rank


def array(numbers: list[str], dtype: str, shape: tuple[int, ...]) -> Any:
    return np.array(numbers, dtype.replace("bfloat16", "float32")).astype(dtype).reshape(shape)


def check(kernel: Any, value: Any, offered: dict[str, Any], due: dict[Any, Any]) -> None:
    """Calls the kernel with the `offered` arguments that it takes, and exits if it is wrong."""
    parameters, rank = parameters_of(kernel), offered["rank"]
    options = {p.name: offered[p.name] for p in parameters[1:] if p.name in offered}
    options |= dict.fromkeys(world_size_names(parameters), offered["world_size"])
    if any(p.name == "comm" for p in parameters):
        options["comm"] = importlib.import_module("mpi4py.MPI").COMM_WORLD
    got = by_keyword(kernel, parameters)(value, **options)
    own = due.get((options.get("root", 0), rank))
    if own and not _is_due(got, *own):
        sys.exit(f"Rank {rank} expected\n{own[0]!r}\nand got\n{got!r}")
    report_success(rank)


def _is_due(got: Any, expected: Any, bound: Any, *rounded: Any) -> bool:
    """`rounded` is the least and the most that a mean of integers may be in their own dtype."""
    if got.shape != expected.shape:
        return False
    if rounded and got.dtype == rounded[0].dtype:
        return bool(((rounded[0] <= got) & (got <= rounded[1])).all())
    return got.dtype == expected.dtype and bool(within(got, expected, bound).all())
