"""Finds the arithmetic with the replica count from which a value comes.

Python asks a float, not the count, for `0.1 * replicas`, so no tap sees it. The source is read.
"""

from __future__ import annotations

import ast
from collections import defaultdict

from distcheck.adapters.user_code import scripts
from distcheck.adapters.user_code.location import Location

_COUNT = "num_replicas_in_sync"


def behind(use: Location) -> Location:
    """Follows the names on a line back through its file. It takes exactly one such expression."""
    nodes = scripts.nodes(use.file)
    values = _values(nodes)
    counts = {_COUNT} | {name for name, given in values.items() if _COUNT in map(_name, given)}
    waiting: list[ast.AST] = [n for n in nodes if isinstance(n, ast.expr) and n.lineno == use.line]
    found: dict[int, ast.BinOp] = {}
    while waiting:
        node = waiting.pop(0)
        if isinstance(node, ast.BinOp) and counts.intersection(map(_name, ast.walk(node))):
            found.setdefault(node.lineno, node)
        waiting += [*ast.iter_child_nodes(node), *values.pop(_name(node), [])]
    if len(found) != 1:
        return Location()
    (one,) = found.values()
    extent = one.col_offset, one.end_lineno or 0, one.end_col_offset or 0
    return Location(use.file, one.lineno, extent=extent)


def _name(node: ast.AST) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")


def _values(nodes: list[ast.AST]) -> dict[str, list[ast.AST]]:
    """All that each name is assigned, or as a function's name returns."""
    values: dict[str, list[ast.AST]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.Assign):
            for name in filter(None, map(_name, node.targets)):
                values[name].append(node.value)
        elif isinstance(node, ast.AugAssign) and (name := _name(node.target)):
            values[name].append(
                ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
            )
        elif isinstance(node, ast.FunctionDef):
            values[node.name] += [end for end in ast.walk(node) if isinstance(end, ast.Return)]
    return values
