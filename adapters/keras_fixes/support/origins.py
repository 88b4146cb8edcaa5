"""Reads from a step's graph what a tensor is computed from. Eager tensors do not tell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

_READ_DATA = ("IteratorGetNext", "IteratorGetNextSync", "OptionalGetValue")
_READ_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_REDUCTIONS = ("All", "Any", "ArgMax", "ArgMin", "Max", "Mean", "Min", "Prod", "Sum")
_ALONG_AN_AXIS = (*_REDUCTIONS, "ConcatV2", "Cumprod", "Cumsum", "ReverseV2", "Roll")
"""Their last operand has the axes."""
_ALONG_THE_LAST_AXIS = ("LogSoftmax", "Softmax", "TopKV2")
_PRODUCTS = ("MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")
_OPAQUE = ("PartitionedCall", "StatefulPartitionedCall")


def ancestors(tensor: Any, ends_at: Callable[[Any], bool]) -> Iterator[Any]:
    """Yields a tensor and all that it is computed from, but nothing from behind an end."""
    waiting, seen = [tensor] if tf.is_symbolic_tensor(tensor) else [], set()
    while waiting:
        if id(found := waiting.pop()) not in seen:
            seen.add(id(found))
            yield found
            if not ends_at(found):
                waiting += found.op.inputs


def is_among(tensors: Iterable[Any]) -> Callable[[Any], bool]:
    ids = set(map(id, tensors))
    return lambda tensor: id(tensor) in ids


def is_data(tensor: Any) -> bool:
    """Whether it is an input of the step, and not a variable or a constant that the step uses."""
    if tensor.op.type != "Placeholder":
        return bool(tensor.op.type in _READ_DATA)
    outside = next((out for out, inside in tensor.graph.captures if inside is tensor), None)
    if outside is None:
        return bool(tensor.dtype != tf.resource)
    return depends_on_data(outside)


def depends_on_data(tensor: Any, apart_from: Iterable[Any] = ()) -> bool:
    is_exempt = is_among(apart_from)
    return any(not is_exempt(found) and is_data(found) for found in ancestors(tensor, is_exempt))


def is_a_shape(tensor: Any) -> bool:
    return bool(tensor.op.type in _READ_SHAPES)


def mixes_rows(result: Any, rows: list[Any]) -> bool:
    """Whether one row's result can be seen to depend on other rows, as with in-batch negatives.

    A false alarm costs only time, since the result is then computed on all rows.
    """
    is_given, from_rows = is_among(rows), set(map(id, rows))
    in_order = sorted(ancestors(result, is_given), key=lambda tensor: tensor.op._id)
    for tensor in in_order:
        operands = [operand for operand in tensor.op.inputs if id(operand) in from_rows]
        if operands and not is_given(tensor) and not is_a_shape(tensor):
            if _takes_rows_together(tensor.op, operands):
                return True
            from_rows.add(id(tensor))
    return False


def _takes_rows_together(op: Any, operands: list[Any]) -> bool:
    """Goes by the op alone. Other workers' graphs have other shapes, and all must agree."""
    rank = operands[0].shape.rank or 1
    last = tf.get_static_value(op.inputs[-1])
    if op.type in _PRODUCTS:
        return len(operands) == 2 and rank == 2
    if op.type in _ALONG_AN_AXIS:
        return bool(last is None or 0 in last.ravel() % rank)
    if op.type in _ALONG_THE_LAST_AXIS:
        return rank == 1
    if op.type == "GatherV2":  # A mask, which keeps some rows as they are, has two such operands.
        return len(operands) == 1 and operands[0] is op.inputs[0] and bool(last == 0)
    # The rest move the rows off the first axis, from where they can meet other rows.
    if op.type == "Transpose":
        return bool(last is None or last[0] != 0)
    if op.type == "ExpandDims":
        return bool(last == 0)
    if op.type == "StridedSlice":
        is_whole = op.get_attr("begin_mask") & op.get_attr("end_mask") | op.get_attr(
            "ellipsis_mask"
        )
        return not is_whole & 1
    return bool(op.type in _OPAQUE)
