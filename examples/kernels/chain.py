"""A schedule of your own. Prove it, and see how a wrong one is explained:

distcheck kernels examples/kernels/chain.py:chain
distcheck kernels examples/kernels/chain.py:hasty_chain
"""

import numpy as np

from distcheck.reference.collectives import Schedule, Send, all_reduce, count_cost


def chain(ranks):
    """The sum grows from rank 0 to the last rank, and the total is passed back."""
    up = [[Send(r, r + 1, chunk=0, reduce=True)] for r in range(ranks - 1)]
    down = [[Send(r, r - 1, chunk=0)] for r in range(ranks - 1, 0, -1)]
    return Schedule(ranks, chunks=1, rounds=up + down)


def hasty_chain(ranks):
    """Wrong: the sends of one round happen at once, so none passes on what another brings."""
    up = [Send(r, r + 1, chunk=0, reduce=True) for r in range(ranks - 1)]
    down = [Send(ranks - 1, r, chunk=0) for r in range(ranks - 1)]
    return Schedule(ranks, chunks=1, rounds=[up, down])


if __name__ == "__main__":
    print(all_reduce([np.arange(3) * rank for rank in range(4)], algorithm=chain(4))[0])
    print(count_cost(chain(4)))
