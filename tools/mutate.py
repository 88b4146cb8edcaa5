"""Mutation testing of the suite: which mechanical changes to the reference does no check notice?

Each mutant is one change to one module of the reference's strategies or variables. It runs in a
fresh fork, against the checks on every kind of reference strategy. Exits 1 if fewer than 95% are
noticed, if a survivor has no explanation in survivors.toml, or if an explanation is stale.
"""

from __future__ import annotations

import argparse
import ast
import copy
import importlib.abc
import importlib.machinery
import importlib.util
import json
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from distcheck.adapters.capabilities import TENSORFLOW
from distcheck.adapters.live import bring_up
from distcheck.adapters.subjects import Subject
from distcheck.conformance import suite
from distcheck.conformance.cases import Case
from distcheck.conformance.runner.group import Attempt
from distcheck.conformance.runner.judge import judge
from distcheck.conformance.runner.worker import execute
from distcheck.conformance.user_files import read_toml

HERE = Path(__file__).parent
TARGET = 0.95
SECONDS_PER_CASE = 10
PATTERNS = ("strategies/*.py", "variables/*.py", "training/*.py", "context.py", "values.py")
SUBJECTS = (
    Subject("ref.mirrored", replicas=3),
    Subject("ref.central_storage", replicas=2),
    Subject("ref.default", replicas=1),
    Subject("ref.one_device", replicas=1),
    Subject("ref.mirrored", replicas=1),
)

_OPPOSITES: dict[type[ast.AST], type[Any]] = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult, ast.And: ast.Or, ast.Or: ast.And, ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq, ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn,
    ast.NotIn: ast.In, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Lt: ast.LtE, ast.LtE: ast.Lt,
}  # fmt: skip
_CONFUSIONS = {
    "SUM": "MEAN", "MEAN": "SUM", "ON_READ": "ON_WRITE", "ONLY_FIRST_REPLICA": "SUM",
    "add": "subtract", "subtract": "add", "multiply": "divide", "divide": "multiply",
    "minimum": "maximum", "maximum": "minimum", "ceil": "floor",
}  # fmt: skip


@dataclass(frozen=True)
class Mutant:
    module: str
    name: str
    """The file, the function and the change. It has no line number, so that it outlasts edits."""
    source: str


def _changes(node: ast.AST) -> Iterator[ast.AST]:
    """The mutants of one node."""
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OPPOSITES:
            yield ast.BinOp(left, _OPPOSITES[type(op)](), right)
        case ast.BoolOp(op, operands):
            yield ast.BoolOp(_OPPOSITES[type(op)](), operands)
        case ast.Compare(left, [op], rights):
            yield ast.Compare(left, [_OPPOSITES[type(op)]()], rights)
        case ast.UnaryOp(ast.Not(), operand):
            yield operand
        case ast.Constant(bool(flag)):
            yield ast.Constant(not flag)
        case ast.Constant(int(number)):
            yield ast.Constant(number + 1)
        case ast.Attribute(value, name, ast.Load()) if name in _CONFUSIONS:
            yield ast.Attribute(value, _CONFUSIONS[name], ast.Load())
        case ast.Name("index" | "i" | "replica" | "local_index" | "axis", ast.Load()):
            yield ast.Constant(0)
        case ast.IfExp(_, one, other):
            yield from (one, other)
        case ast.If(_, body, otherwise):
            yield from (ast.If(ast.Constant(flag), body, otherwise) for flag in (True, False))
        case ast.For(target, items, body, otherwise):
            for part in (":-1", "::-1"):
                cut = ast.parse(f"list({ast.unparse(items)})[{part}]", mode="eval").body
                yield ast.For(target, cut, body, otherwise, lineno=0)
        case ast.With(_, body):
            yield ast.If(ast.Constant(True), body, [])
        case ast.Expr(ast.Call()) | ast.Assign([ast.Attribute()]) | ast.Raise():
            yield ast.Pass()
        case ast.Return(value) if value is not None:
            yield ast.Expr(value)


def _sites(node: ast.AST, where: str) -> Iterator[tuple[Any, Any, ast.AST, str]]:
    """Yields (container, key, child, function) for all that runs: not annotations or messages."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        where = f"{where}.{node.name}".lstrip(".")
    for field, value in ast.iter_fields(node):
        if field in ("annotation", "returns", "decorator_list", "exc"):
            continue
        holder, slots = (
            (value, enumerate(value)) if isinstance(value, list) else (vars(node), [(field, value)])
        )
        for key, child in list(slots):
            if isinstance(child, ast.AST):
                yield holder, key, child, where
                yield from _sites(child, where)


def _line(node: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(copy.deepcopy(node))).partition("\n")[0][:70]


def mutants() -> Iterator[Mutant]:
    root = HERE.parent / "reference"
    for path in sorted(path for pattern in PATTERNS for path in root.glob(pattern)):
        relative = path.relative_to(root)
        module = ".".join(["distcheck.reference", *relative.with_suffix("").parts])
        tree, seen = ast.parse(path.read_text()), set()
        for holder, key, node, where in list(_sites(tree, "")):
            for change in _changes(node):
                name = f"{relative} {where}: {_line(node)} -> {_line(change)}"
                while name in seen:
                    name += " (again)"
                seen.add(name)
                holder[key] = change
                yield Mutant(module, name, ast.unparse(ast.fix_missing_locations(tree)))
                holder[key] = node


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, mutant: Mutant) -> None:
        self._mutant = mutant

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name == self._mutant.module else None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self._mutant.source, self._mutant.module, "exec"), vars(module))


def _cases() -> list[Case]:
    """The reference runs every mode alike, so one mode of each case id will do."""
    return list({case.id: case for case in suite.cases()[::-1]}.values())[::-1]


def _failures(wanted: set[str]) -> Iterator[tuple[str, bool]]:
    """Yields the first failing clause, then those of `wanted`; each with whether a claim failed."""
    noticed = False
    for subject in SUBJECTS:
        live = bring_up(subject)
        lacks = {lack["capability"] for lack in live.description["lacks"]}
        for case in CASES:
            clause = case.check.clause
            if case.check.needs & lacks or (noticed and clause not in wanted):
                continue
            if clause.endswith(".large") and (subject is not SUBJECTS[0] or clause not in wanted):
                continue  # Slow, and to the reference no different from small.
            signal.alarm(SECONDS_PER_CASE)
            record = execute(live, subject, case.check.address, dict(case.parameters), case.mode)
            found = judge(Attempt([record]), None)
            if found["status"] != "pass":
                noticed = True
                yield clause, bool(found["differences"])
                wanted = wanted - {clause} if found["differences"] else wanted


def _try(job: tuple[Mutant, set[str]]) -> tuple[bool, list[str]]:
    """Returns whether the mutant was noticed, and the clauses that it made miss a stated value."""
    mutant, wanted = job
    read, write = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            sys.meta_path.insert(0, _Importer(mutant))
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            for failure in _failures(wanted):
                os.write(write, json.dumps(failure).encode() + b"\n")
            os._exit(0)
        finally:
            os._exit(1)
    os.close(write)
    with os.fdopen(read) as pipe:
        failures = [json.loads(line) for line in pipe]
    died = os.waitpid(pid, 0)[1] != 0
    return died or bool(failures), [clause for clause, claim in failures if claim]


CASES = _cases()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the mutants whose names contain this")
    parser.add_argument("-j", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--write", action="store_true", help="rewrite witnesses.toml")
    arguments = parser.parse_args()
    if _try((Mutant("", "", ""), set()))[0]:
        sys.exit("the reference fails the suite without any change")

    chosen = [mutant for mutant in mutants() if arguments.k in mutant.name]
    twinned = {c.clause for c in suite.checks().values() if TENSORFLOW not in c.needs}
    witnesses: dict[str, str] = {}
    survivors = []
    with multiprocessing.get_context("fork").Pool(arguments.j) as pool:
        for start in range(0, len(chosen), 8):
            batch, wanted = chosen[start : start + 8], twinned - witnesses.keys()
            jobs = [(mutant, wanted if arguments.write else set()) for mutant in batch]
            for mutant, (noticed, clauses) in zip(batch, pool.map(_try, jobs, 1), strict=True):
                survivors += [mutant.name] * (not noticed)
                witnesses = dict.fromkeys(clauses, mutant.name) | witnesses

    explained = {k: v for k, v in read_toml(HERE / "survivors.toml").items() if arguments.k in k}
    for name in survivors:
        print(f"survived: {name}\n    {explained.get(name, 'NOT EXPLAINED')}")
    for name in explained.keys() - set(survivors):
        print(f"stale explanation: {name}")
    share = 1 - len(survivors) / len(chosen)
    print(f"{len(chosen) - len(survivors)} of {len(chosen)} mutants noticed ({share:.1%})")
    if arguments.write:
        lines = [f'"{c}" = {json.dumps(witnesses[c])}' for c in suite.checks() if c in witnesses]
        head = (
            "# For each clause, a mutant that makes it miss a stated value. By mutate.py --write."
        )
        (HERE / "witnesses.toml").write_text("\n".join([head, *lines, ""]))
        print("no witness:", *sorted(twinned - witnesses.keys()))
    return int(share < TARGET or set(survivors) != explained.keys())


if __name__ == "__main__":
    sys.exit(main())
