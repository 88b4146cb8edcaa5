"""How a process finds its place in a real cluster, and serves or connects there."""

from __future__ import annotations

import json
import os
from typing import Any

from distcheck.adapters.subjects.ranks import rank_in_environment
from distcheck.adapters.user_code.address import Address


def launched_rank(source: str) -> int | None:
    """`source` is a function's address or an environment variable, or empty for the usual ones."""
    if (function := Address.parse(source)).name:
        return int(function.load()())
    return rank_in_environment([source]) if source else rank_in_environment()


def tf_config() -> dict[str, Any]:
    found: dict[str, Any] = json.loads(os.environ["TF_CONFIG"])
    return found


def start_server(tf: Any, cpus: int) -> Any:
    """Starts the server that TF_CONFIG describes. It serves until the process ends."""
    config = tf_config()
    # Functions that wait for one another need more threads than a small machine has cores.
    options = tf.compat.v1.ConfigProto(
        device_count={"CPU": cpus, "GPU": 0}, inter_op_parallelism_threads=max(4, cpus + 1)
    )
    task = config["task"]
    return tf.distribute.Server(config["cluster"], task["type"], task["index"], "grpc", options)


def connect(tf: Any, job: str) -> list[str]:
    """Makes this process a client of one job's servers, and returns their devices."""
    tf.config.experimental_connect_to_cluster(
        tf.train.ClusterSpec({job: tf_config()["cluster"][job]})
    )
    return [d.name for d in tf.config.list_logical_devices("CPU") if f"/job:{job}/" in d.name]


def session_target() -> str:
    """Where a TensorFlow 1 session runs: on the first worker's server, if there is a cluster."""
    return f"grpc://{tf_config()['cluster']['worker'][0]}" if "TF_CONFIG" in os.environ else ""
