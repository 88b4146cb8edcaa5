"""The operations that checks use, each with its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distcheck.reference.tensor.core import (
    Array,
    Tensor,
    as_dtype,
    convert_to_tensor,
    elementwise,
    record,
    to_array,
)
from distcheck.reference.tensor.errors import InvalidArgumentError


def _unary(
    value: Any, forward: Callable[[Array], Any], backward: Callable[[Array, Array], Any]
) -> Tensor:
    x = convert_to_tensor(value)
    return record([forward(x.array)], [x], lambda g: [backward(g.array, x.array)])[0]


def constant(value: Any, dtype: Any = None) -> Tensor:
    return Tensor(to_array(value, dtype))


def get_static_value(tensor: Any) -> Any:
    return convert_to_tensor(tensor).numpy()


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
    return _unary(value, lambda x: x, lambda g, x: g)


def cast(value: Any, dtype: Any) -> Tensor:
    return _unary(value, lambda x: x.astype(as_dtype(dtype)), lambda g, x: g.astype(x.dtype))


def reshape(value: Any, shape: Sequence[int]) -> Tensor:
    return _unary(value, lambda x: x.reshape(shape), lambda g, x: g.reshape(x.shape))


def reduce_sum(value: Any, axis: int | Sequence[int] | None = None) -> Tensor:
    axes = tuple(range(to_array(value).ndim) if axis is None else np.atleast_1d(axis))
    return _unary(
        value,
        lambda x: x.sum(axes, x.dtype),
        lambda g, x: np.broadcast_to(np.expand_dims(g, axes), x.shape),
    )


def square(value: Any) -> Tensor:
    return _unary(value, np.square, lambda g, x: 2 * g * x)


def maximum(left: Any, right: Any) -> Tensor:
    return elementwise(np.maximum, left, right)


def gather(params: Any, indices: Any, axis: int = 0) -> Tensor:
    return convert_to_tensor(params)[(*[slice(None)] * axis, to_array(indices))]


def stack(values: Sequence[Any]) -> Tensor:
    parts = [convert_to_tensor(value) for value in values]
    return record([np.stack([part.array for part in parts])], parts, lambda g: list(g.array))[0]


def concat(values: Sequence[Any], axis: int) -> Tensor:
    parts = [convert_to_tensor(value) for value in values]
    ends = np.cumsum([part.array.shape[axis] for part in parts])[:-1]
    whole = np.concatenate([part.array for part in parts], axis)
    return record([whole], parts, lambda g: np.split(g.array, ends, axis))[0]


def check_numerics(tensor: Any, message: str) -> Tensor:
    if not np.isfinite(to_array(tensor)).all():
        raise InvalidArgumentError(message)
    return identity(tensor)


def matmul(left: Any, right: Any) -> Tensor:
    a, b = convert_to_tensor(left), convert_to_tensor(right)
    product = a.array @ b.array
    return record([product], [a, b], lambda g: [g.array @ b.array.T, a.array.T @ g.array])[0]


def function(fn: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """The reference has no graphs, so a function is simply called."""
    return fn
