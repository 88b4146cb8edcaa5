"""Multi-worker strategies with one fault each, and a correct one."""

import json
import os
import socket

from faults import _CLASSES, patch, tf

_CLASSES["workers"] = "collective_all_reduce_strategy.CollectiveAllReduceExtended"


def worker():
    return json.loads(os.environ["TF_CONFIG"])["task"]["index"]


def correct():
    class Mine(tf.distribute.MultiWorkerMirroredStrategy):
        pass

    return Mine()


def no_initial_broadcast():
    patch("workers._get_variable_creator_initial_value", lambda _, **kw: kw["initial_value"])
    return correct()


def the_same_id_everywhere():
    patch("context.replica_id_in_sync_group", lambda original: original() * 0)
    return correct()


def all_reduce_stays_local():
    patch("context.all_reduce", lambda _, op, value, options=None: value)
    return correct()


def one_rank_skips_a_collective():
    def all_reduce(original, op, value, options=None):
        return value if worker() == 1 else original(op, value, options)

    patch("context.all_reduce", all_reduce)
    return correct()


_squatter = socket.socket()


def first_port_is_taken():
    """The first group finds its port in use."""
    config, marker = json.loads(os.environ["TF_CONFIG"]), f"{os.environ['MARKERS']}/taken"
    if worker() == 0 and not os.path.exists(marker):
        open(marker, "w").close()
        _squatter.bind(("127.0.0.1", int(config["cluster"]["worker"][0].rpartition(":")[2])))
        _squatter.listen()
    return correct()


def isolated():
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        raise RuntimeError("this worker can reach the network")
    return correct()


def hydra_rank():
    return os.environ["PMI_RANK"]


def always_zero():
    return 0


# Parameter servers.


def parameter_server():
    class Mine(tf.distribute.ParameterServerStrategy):
        pass

    return Mine(tf.distribute.cluster_resolver.TFConfigClusterResolver())
