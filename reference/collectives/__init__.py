"""Collectives over NumPy arrays.

Each takes one array per rank and returns one per rank. No result shares memory with another or
with an input.
"""

from distcheck.reference.collectives.operations import all_gather, all_reduce, broadcast

__all__ = ["all_gather", "all_reduce", "broadcast"]
