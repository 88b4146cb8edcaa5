"""Programs whose values are drawn, so that faults show which need several things at once.

choices.py      What a value can choose, and how a case's values are drawn.
values.py       Turns a value's choices into numbers, and into a tensor on a replica.
passing.py      The programs that pass values through `run` and `merge_call`.
combining.py    The programs that reduce and gather.
gradients.py    The programs that differentiate through a collective.
state.py        The programs that create and update variables.
saving.py       The programs that save and restore them.
feeding.py      The programs that distribute datasets.
shrinking.py    Runs a program, and narrows a failure down to the choices that it needs.
clauses.py      One clause for each program.
"""
