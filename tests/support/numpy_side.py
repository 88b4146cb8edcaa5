"""A side of `equiv` that trains a linear model in NumPy, so that the judge needs no TensorFlow."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distcheck.adapters.probe import archive
from distcheck.adapters.probe.archive import Archive
from distcheck.adapters.probe.protocol import Kind, Quantity, Stage, Stepped, Variable, key_of
from distcheck.adapters.subjects.subject import Description, Subject
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.equiv.batches import Batch
from distcheck.conformance.equiv.findings import Findings
from distcheck.conformance.equiv.judging import Judge
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.sides import Side
from distcheck.reports.equiv.model import Equivalence

KERNEL = "weight kernel"
FEATURES = np.random.default_rng(3).normal(1, 1, (24, 4)).astype("float32")
TARGETS = np.sin(FEATURES).sum(1)
IMPORTANCE = np.linspace(0.1, 3, 24, dtype="float32")


@dataclass
class Replica:
    """What one replica knows in a step."""

    kernel: np.ndarray
    rows: list[int]
    count: int
    total: int
    """The rows of all replicas together."""

    @property
    def errors(self):
        return FEATURES[self.rows] @ self.kernel - TARGETS[self.rows]

    @property
    def gradients(self):
        """Of each row's squared error."""
        return 2 * self.errors[:, None] * FEATURES[self.rows]

    @property
    def importance(self):
        return IMPORTANCE[self.rows, None]


@dataclass
class Program:
    """By default, it is correct."""

    tape: Callable = lambda r: r.gradients.sum(0) / r.total
    change: Callable = lambda gradient: gradient
    aggregate: Callable = lambda parts: [sum(parts)]
    """Returns the gradient that all copies get, or one for each."""
    log: Callable = lambda replicas: np.mean(np.concatenate([r.errors**2 for r in replicas]))


class NumpySide(Side):
    def __init__(self, folder, program, *, is_baseline):
        super().__init__(folder, is_baseline=is_baseline)
        self._program = program

    def ask(self, request, answer):
        program, deal = self._program, request.batch.shards[0]
        kernel = _read(request.state, KERNEL)
        replicas = [Replica(kernel, rows, len(deal), sum(map(len, deal))) for rows in deal]
        taped = list(map(program.tape, replicas))
        applied = program.aggregate(list(map(program.change, taped)))
        gradient = key_of(Kind.GRADIENT, KERNEL, 1)
        used = [_read(request.given_gradients, gradient)] if request.given_gradients else applied
        about = {"label": "kernel", "variable": KERNEL}
        seen = {
            gradient: (Quantity(kind=Kind.GRADIENT, **about), archive.distinct(applied)),
            key_of(Kind.TAPE, KERNEL): (Quantity(kind=Kind.TAPE, **about), [sum(taped)]),
            KERNEL: (
                Quantity(
                    kind=Kind.WEIGHT, used_given_gradient=bool(request.given_gradients), **about
                ),
                [kernel - 0.1 * part for part in used],
            ),
            "log loss": (Quantity(kind=Kind.LOG, label="loss"), [program.log(replicas)]),
        }
        archive.write(f"{request.out}-0", ((key, arrays) for key, (_, arrays) in seen.items()))
        return [Stepped(quantities={key: quantity for key, (quantity, _) in seen.items()})]


def _read(path, key):
    with contextlib.closing(Archive(path)) as stored:
        return stored.get(key)[0]


def judged(folder, program, sizes):
    """Compares one step in which the replicas have so many rows each, and returns the report."""
    sides = [NumpySide(folder, program, is_baseline=alone) for alone in (False, True)]
    description = Description("mirrored", len(sizes), "", [], [], {})
    pair = Pair(*sides, "numpy", description, Stage(location=Location("here")))
    pair.variables = {KERNEL: Variable(label="kernel", name="kernel", kind=Kind.WEIGHT)}
    archive.write(folder / "state", [(KERNEL, [np.float32([0.5, -1, 2, 0.3])])])
    pair.state = Archive(folder / "state")
    report = Equivalence(program="it", subject="numpy", stages=["here"])
    findings = Findings(report, Request("it", "", "", Subject("numpy"), None), pair)
    judge = Judge(pair, report, findings, seed=0)
    experiment = judge.measure("train", Batch("train", 0, [], [sizes], False, 1.0), 1)
    findings.explain(experiment, judge.confirm(experiment, experiment.suspects(), 1), 1)
    return report
