"""Functions of your own. Try them on arrays, and see how a wrong one is explained:

distcheck kernels examples/kernels/pairwise.py:pairwise
distcheck kernels examples/kernels/pairwise.py:own_first
"""

import numpy as np

UFUNCS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def pairwise(values, op="sum"):
    """Reduces neighbours in pairs until one array is left."""
    dtype = values[0].dtype
    if op == "mean" and dtype.kind in "iu":
        dtype = np.dtype("float64")
    parts = [value.astype(dtype) for value in values]
    while len(parts) > 1:
        merged = [UFUNCS[op](a, b) for a, b in zip(parts[::2], parts[1::2], strict=False)]
        parts = merged + parts[2 * len(merged) :]
    total = parts[0] / len(values) if op == "mean" else parts[0]
    return [np.array(total, dtype) for _ in values]


def own_first(values):
    """Wrong: each rank starts from its own array, so they round differently and drift apart."""
    return [np.array(sum(values[r + 1 :] + values[:r], values[r])) for r in range(len(values))]
