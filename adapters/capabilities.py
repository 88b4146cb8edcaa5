"""What a check may need, and which kinds of strategy lack it."""

from __future__ import annotations

from dataclasses import dataclass

EAGER, FUNCTION, INNER_FUNCTION, XLA, GRAPH = MODES = (
    "eager",
    "function",
    "inner-function",
    "xla",
    "graph",
)

ALL_REDUCE = "all_reduce"
ALL_GATHER = "all_gather"
MERGE_CALL = "merge_call"
VARIABLES = "variables"
COPIES = "copies"
"""Each replica has its own copy of a variable."""
SCOPE = "scope"
"""`scope()` enters a cross-replica context, and the strategy has devices of its own."""
SEVERAL_REPLICAS = "several_replicas"
LOCAL_REPLICAS = "local_replicas"
"""One process drives all the replicas."""
V1 = "v1"
"""TensorFlow 1's methods, such as `extended.read_var` and `make_input_fn_iterator`."""
TENSORFLOW = "tensorflow"
"""TensorFlow's own machinery, such as checkpoints. A check that needs it has no twin."""


@dataclass(frozen=True)
class Lack:
    """A subject's declaration that it cannot do something. A mode counts as a capability."""

    capability: str
    reason: str
    modes: tuple[str, ...] = MODES


_NO_XLA_COLLECTIVES = "XLA on CPU has no collectives."
_ONE_DEVICE_PER_PROGRAM = "XLA compiles for one device, and cannot reach variables on another."
_ONE_COPY = "The strategy keeps one copy of each variable, which all replicas share."

_LACKS = {
    "default": [Lack(SCOPE, "The default strategy has no scope or devices of its own.")],
    "one_device": [Lack(VARIABLES, _ONE_DEVICE_PER_PROGRAM, (XLA,))],
    "central_storage": [Lack(COPIES, _ONE_COPY)],
    "mirrored": [
        Lack(ALL_REDUCE, _NO_XLA_COLLECTIVES, (XLA,)),
        Lack(ALL_GATHER, _NO_XLA_COLLECTIVES, (XLA,)),
        Lack(VARIABLES, _ONE_DEVICE_PER_PROGRAM, (XLA,)),
    ],
}


def lacks(kind: str, replicas: int, *, real: bool, v1: bool) -> list[Lack]:
    """Returns what a strategy of this kind cannot do. The reference compiles nothing."""
    found = [lack for lack in _LACKS[kind] if real or lack.modes != (XLA,)]
    if replicas == 1:
        found.append(Lack(SEVERAL_REPLICAS, "The strategy has one replica."))
    if not real:
        found.append(Lack(TENSORFLOW, "The check is of TensorFlow's own machinery."))
    if not v1:
        found.append(Lack(V1, "The strategy does not extend `tf.compat.v1`'s StrategyExtended."))
    return found
