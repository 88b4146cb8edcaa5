"""Two levels: a binomial tree inside each node, and a ring among the nodes' first ranks.

Only those leaders use the links between nodes, which are the slow ones in a cluster. A node is
`per_node` consecutive ranks, by default ceil(sqrt(n)). The last may have fewer.
"""

from __future__ import annotations

import math

from distcheck.reference.collectives import binomial_tree, derive, loads, ring
from distcheck.reference.collectives.cost import Cost, Costs, doublings
from distcheck.reference.collectives.schedule import Schedule, Send


def _leaders(ranks: int, per_node: int | None) -> range:
    if per_node is not None and per_node < 1:
        raise ValueError(f"a node needs at least one rank, not {per_node}")
    return range(0, ranks, min(per_node or math.isqrt(ranks - 1) + 1, ranks))


def _down(ranks: int, leaders: range) -> derive.Links:
    """From every leader to the rest of its node."""
    return [
        [(first + a, first + b) for first in leaders for a, b in pairs if first + b < ranks]
        for pairs in binomial_tree.down(leaders.step)
    ]


def _links(ranks: int, leaders: range) -> derive.Links:
    down = _down(ranks, leaders)
    up = derive.there_and_back(down)[: len(down)]
    onward = list(zip(leaders, [*leaders[1:], 0], strict=True))
    return up + [onward] * (len(leaders) - 1) + down


def broadcast(ranks: int, root: int, per_node: int | None = None) -> Schedule:
    return derive.flood(ranks, _links(ranks, _leaders(ranks, per_node)), [root])


def all_gather(ranks: int, per_node: int | None = None) -> Schedule:
    return derive.flood(ranks, _links(ranks, _leaders(ranks, per_node)), range(ranks))


def all_reduce(ranks: int, per_node: int | None = None) -> Schedule:
    """Each node reduces to its leader, the leaders run a ring, and each tells its own node."""
    leaders = _leaders(ranks, per_node)
    chunks = len(leaders)
    across = [
        [Send(leaders[s.source], leaders[s.target], s.chunk, s.reduce) for s in sends]
        for sends in ring.all_reduce(len(leaders)).rounds
    ]
    down = [[Send(*p, c) for p in pairs for c in range(chunks)] for pairs in _down(ranks, leaders)]
    up = derive.mirror(derive.build(ranks, chunks, down)).rounds
    return derive.build(ranks, chunks, [*up, *across, *down])


def cost(ranks: int, per_node: int | None = None) -> Cost:
    """2 ceil(log g) rounds and buffers in nodes of g ranks, and a ring of the leaders."""
    leaders = _leaders(ranks, per_node)
    steps = 2 * doublings(leaders.step)
    return Cost(steps, steps, 2 * (ranks - len(leaders))) + ring.cost(len(leaders))


def other_costs(n: int, per_node: int | None = None) -> Costs:
    """In the ring, a node's chunks are passed on for as long as a node still waits for them."""
    leaders = _leaders(n, per_node)
    sizes = [min(leaders.step, n - leader) for leader in leaders]
    m, waiting = len(sizes), [n - size for size in sizes]
    rounds, downward = loads.of_a_tree(n, _down(n, leaders), range(n))
    for lap in range(m - 1):
        rounds.append([])
        for node, size in enumerate(sizes):
            source, target = (node + lap) % m, (node + lap + 1) % m
            rounds[-1].append(loads.Load(source, target, size, size * waiting[node]))
            waiting[node] -= sizes[target]
    steps = m - 1 + doublings(leaders.step)
    return Costs(Cost(steps, steps, n - 1), *loads.costs(n, rounds + downward))
