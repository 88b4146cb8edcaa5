"""The operations that checks use, each with its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distcheck.reference.tensor.core import (
    Tensor,
    as_dtype,
    convert_to_tensor,
    elementwise,
    linear,
    record,
    to_array,
)
from distcheck.reference.tensor.errors import InvalidArgumentError


def constant(value: Any, dtype: Any = None) -> Tensor:
    return Tensor(to_array(value, dtype))


def get_static_value(tensor: Any) -> Any:
    return convert_to_tensor(tensor).numpy()


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    return true_fn() if to_array(pred) else false_fn()


def while_loop(cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any) -> Any:
    while to_array(cond(*loop_vars)):
        loop_vars = body(*loop_vars)
    return loop_vars


def zeros(shape: Sequence[int], dtype: Any = "float32") -> Tensor:
    return Tensor(np.zeros(shape, as_dtype(dtype)))


def ones(shape: Sequence[int], dtype: Any = "float32") -> Tensor:
    return Tensor(np.ones(shape, as_dtype(dtype)))


def uniform(shape: Sequence[int]) -> Tensor:
    return Tensor(np.random.default_rng().random(shape, np.float32))


def one_hot(index: Any, depth: int) -> Tensor:
    return Tensor(np.eye(depth, dtype="float32")[to_array(index)])


def shape(value: Any) -> Tensor:
    return constant(to_array(value).shape, "int32")


def identity(value: Any) -> Tensor:
    return linear(convert_to_tensor(value), np.asarray, np.asarray)


def cast(value: Any, dtype: Any) -> Tensor:
    x = convert_to_tensor(value)
    return linear(x, lambda a: a.astype(as_dtype(dtype)), lambda g: g.astype(x.dtype))


def reshape(value: Any, shape: Sequence[int]) -> Tensor:
    x = convert_to_tensor(value)
    return linear(x, lambda a: a.reshape(shape), lambda g: g.reshape(x.array.shape))


def reduce_sum(value: Any, axis: int | Sequence[int] | None = None) -> Tensor:
    x = convert_to_tensor(value)
    axes = tuple(range(x.array.ndim) if axis is None else np.atleast_1d(axis))
    return linear(
        x,
        lambda a: a.sum(axes, a.dtype),
        lambda g: np.broadcast_to(np.expand_dims(g, axes), x.array.shape),
    )


def square(value: Any) -> Tensor:
    x = convert_to_tensor(value)
    return x * x


def maximum(left: Any, right: Any) -> Tensor:
    return elementwise(np.maximum, left, right)


def gather(params: Any, indices: Any, axis: int = 0) -> Tensor:
    return convert_to_tensor(params)[(*[slice(None)] * axis, to_array(indices))]


def gather_nd(params: Any, indices: Any) -> Tensor:
    return convert_to_tensor(params)[tuple(np.moveaxis(to_array(indices), -1, 0))]


def stack(values: Sequence[Any]) -> Tensor:
    parts = [convert_to_tensor(value) for value in values]
    whole = np.stack([part.array for part in parts])
    return record([whole], parts, lambda g: [g[i] for i in range(len(parts))])[0]


def split(value: Tensor, lengths: Sequence[int], axis: int) -> list[Tensor]:
    places = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    return [gather(value, at, axis % value.array.ndim) for at in places]


def concat(values: Sequence[Any], axis: int) -> Tensor:
    parts = [convert_to_tensor(value) for value in values]
    lengths = [part.array.shape[axis] for part in parts]
    whole = np.concatenate([part.array for part in parts], axis)
    return record([whole], parts, lambda g: split(g, lengths, axis))[0]


def check_numerics(tensor: Any, message: str) -> Tensor:
    if not np.isfinite(to_array(tensor)).all():
        raise InvalidArgumentError(message)
    return identity(tensor)


def matmul(left: Any, right: Any) -> Tensor:
    a, b = convert_to_tensor(left), convert_to_tensor(right)

    def pullback(g: Tensor) -> list[Tensor]:
        a_t, b_t = (linear(x, np.transpose, np.transpose) for x in (a, b))
        return [matmul(g, b_t), matmul(a_t, g)]

    return record([a.array @ b.array], [a, b], pullback)[0]


def function(fn: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """The reference has no graphs, so a function is simply called."""
    return fn
