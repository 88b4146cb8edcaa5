"""Schedules in MSCCL's XML: reading, proving and writing them.

They have no rounds. Each rank runs thread blocks side by side, and only messages and dependencies
put their steps in any order. A file means what its executors, RCCL and Azure's, make of it.
To read this package, start with `program.py` and `proving.py`.
"""
