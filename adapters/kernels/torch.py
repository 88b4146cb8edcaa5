"""The collectives of `torch.distributed` with Gloo. They work in place, so each gets a copy."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

Array = NDArray[Any]
OPS = {"sum": "SUM", "mean": "AVG", "prod": "PRODUCT", "min": "MIN", "max": "MAX"}


def start() -> tuple[str, str]:
    dist.init_process_group("gloo")
    return "PyTorch", torch.__version__.partition("+")[0]


def _tensor(array: Array) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.copy().view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def _array(tensor: Any) -> Array:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.asarray(tensor)


def all_reduce(value: Array, op: str) -> Array:
    dist.all_reduce(result := _tensor(value), getattr(dist.ReduceOp, OPS[op]))
    return _array(result)


def reduce(value: Array, op: str, root: int) -> Array:
    dist.reduce(result := _tensor(value), root, getattr(dist.ReduceOp, OPS[op]))
    return _array(result)


def reduce_scatter(value: Array, op: str) -> Array:
    parts = [_tensor(part) for part in np.array_split(value, dist.get_world_size())]
    result = torch.empty_like(parts[dist.get_rank()])
    dist.reduce_scatter(result, parts, getattr(dist.ReduceOp, OPS[op]))
    return _array(result)


def broadcast(value: Array, root: int) -> Array:
    dist.broadcast(result := _tensor(value), root)
    return _array(result)


def all_gather(value: Array) -> Array:
    shapes: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shapes, value.shape)
    parts = [_tensor(np.empty(shape, value.dtype)) for shape in shapes]
    dist.all_gather(parts, _tensor(value))
    return np.concatenate([_array(part) for part in parts])


def all_to_all(value: Array) -> Array:
    rows = [len(part) for part in np.array_split(value, dist.get_world_size())]
    mine = [rows[dist.get_rank()]] * len(rows)
    result = _tensor(np.empty((sum(mine), *value.shape[1:]), value.dtype))
    dist.all_to_all_single(result, _tensor(value), mine, rows)
    return _array(result)
