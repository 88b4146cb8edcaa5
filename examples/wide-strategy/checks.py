"""What WideStrategy promises beyond the contract."""

import numpy as np

from distcheck.conformance import Trial, check


@check("wide.rounds_once", after=["all_reduce.sum"], dtype=["float16", "bfloat16"])
def rounds_once(t: Trial, dtype: str) -> None:
    """Small terms count in a half-precision sum, although each alone would be rounded away."""
    large = {"float16": 2048, "bfloat16": 256}[dtype]  # From here on, only even numbers exist.
    values = [np.array(x, dtype) for x in [large, 1, 1] + [0] * (t.replicas - 3)]
    got = t.run(lambda: t.context.all_reduce("SUM", t.mine(values)))
    t.expect_on_each_replica(got, np.array(large + 2, dtype))
