"""Any collective in one process, straight from its inputs to its outputs, with no schedule."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from distcheck.reference.collectives import plans
from distcheck.reference.collectives.arguments import Array
from distcheck.reference.collectives.tuned.blocks import reduce_into


def carry_out(plan: plans.Plan, out: Sequence[Array]) -> None:
    match plan:
        case plans.Reduce():
            reduce_into([out[plan.root]], plan.inputs, plan.how)
            for rank in {*range(plan.ranks)} - {plan.root}:
                out[rank][...] = plan.inputs[rank]
        case plans.ReduceScatter():
            for target, *parts in zip(out, *map(plan.split, plan.inputs), strict=True):
                reduce_into([target], parts, plan.how)
        case plans.AllReduce():
            reduce_into(out, plan.inputs, plan.how)
        case plans.Broadcast():
            for target in out:
                target[...] = plan.inputs[plan.root]
        case plans.AllGather():
            for target in out:
                np.concatenate(plan.inputs, plan.axis, out=target)
        case plans.AllToAll():
            for target, *parts in zip(out, *map(plan.split, plan.inputs), strict=True):
                np.concatenate(parts, plan.concat_axis, out=target)
        case plans.Permute():
            held = {chunk: plan.inputs[source] for chunk, (source, _) in enumerate(plan.pairs)}
            for rank, target in enumerate(out):
                plan.join(rank, held, target)
