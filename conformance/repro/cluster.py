"""The part of a repro that starts a cluster: the script runs itself once for each task."""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from distcheck.adapters.tf.tasks import launched_rank, start_server
from distcheck.conformance.processes.loopback import restrict_to_loopback
from distcheck.conformance.processes.network import cluster_on, free_ports
from distcheck.conformance.suite.packing import pack, unpack


def become_a_rank(tf: Any, servers: list[Any], ranks: list[Any], server_cpus: int) -> int:
    """Returns only in the processes that execute the check, and gives their rank."""
    tasks = servers + ranks
    if "REPRO_FOLDER" not in os.environ:
        start_tasks(tasks, len(ranks), [])
    task = _take_up(tasks[int(sys.argv[1])])
    if task in servers:
        start_server(tf, server_cpus).join()
    return ranks.index(task)


def become_a_launched_rank(launcher: list[str], ranks: list[Any], source: str) -> int:
    """Likewise, for workers that a launcher starts. `source` tells each its rank."""
    if "REPRO_FOLDER" not in os.environ:
        start_tasks(ranks, len(ranks), launcher)
    rank = launched_rank(source)
    assert rank is not None, "the launcher has given this process no rank"
    _take_up(ranks[rank])
    return rank


def start_tasks(tasks: list[Any], ranks: int, launcher: list[str]) -> NoReturn:
    """Runs this script for each task, and exits 0 if each of the ranks reports success.

    The last `ranks` tasks are the ranks. Without a launcher, each process gets the number of its
    task as an argument.
    """
    command = [*launcher, sys.executable, __file__]
    commands = [command] if launcher else [[*command, str(i)] for i in range(len(tasks))]
    cluster = json.dumps(cluster_on(tasks, free_ports(len(tasks))))
    processes: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "REPRO_CLUSTER": cluster, "REPRO_FOLDER": folder}
        try:
            processes += (subprocess.Popen(each, env=environment) for each in commands)
            while not any(codes := [p.poll() for p in processes]) and None in codes[-ranks:]:
                time.sleep(0.1)
        finally:
            for process in processes:
                process.terminate()  # A launcher then ends its workers.
        has_held = len(list(Path(folder).glob("held-*"))) == ranks
    sys.exit(0 if has_held else f"Wrong. The exit codes are {codes}.")


def report_success(rank: int) -> None:
    """Leaves a file for `start_tasks`, since a launcher may not pass the exit code on."""
    Path(os.environ["REPRO_FOLDER"], f"held-{rank}").touch()


def _take_up(task: Any) -> Any:
    restrict_to_loopback()
    cluster, place = json.loads(os.environ["REPRO_CLUSTER"]), {"type": task[0], "index": task[1]}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": place})
    return task


def exchange_by_files(rank: int, workers: int) -> Callable[[Any], list[Any]]:
    rounds = itertools.count()

    def exchange(mine: Any) -> list[Any]:
        k = next(rounds)
        paths = [Path(os.environ["REPRO_FOLDER"], f"{k}-{worker}") for worker in range(workers)]
        paths[rank].with_suffix(".new").write_text(json.dumps(pack(mine)))
        paths[rank].with_suffix(".new").rename(paths[rank])
        while not all(path.exists() for path in paths):
            time.sleep(0.01)
        return [unpack(json.loads(path.read_text())) for path in paths]

    return exchange
