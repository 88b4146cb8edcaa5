"""The fast paths: `algorithm="auto"`, and the prover for large schedules.

Each gives a result that the plain code in the folder above gives too, so a reader can skip them.
"""
