"""The causes that `equiv` can name, each with its title."""

from __future__ import annotations

import re

from distcheck.adapters.errors import CannotRun, suggest

CAUSES = {
    "update-scale": "The update has the wrong size",
    "regularisation": "A regularisation term is not counted once",
    "uneven-batch": "A partial or unevenly split batch, such as the last, is weighted wrongly",
    "empty-replica": "A partial last batch leaves a replica empty, and that changes the result",
    "per-replica-weights": "Weights or masks are normalised per replica",
    "clipping": "Gradients are clipped before they are aggregated",
    "unaggregated": "Gradients are never aggregated across replicas",
    "drift": "The copies of a variable drift apart",
    "batch-norm": "Batch normalisation takes its statistics over each replica's local batch",
    "local-statistics": "Statistics are taken over each replica's local batch",
    "one-replica": "A metric is read from one replica",
    "counter": "A counter is advanced once by each replica",
    "metric-scale": "A metric or a logged loss has the wrong size",
    "metric-average": "A metric is the mean of the replicas' own results",
    "data": "The replicas do not get each row once",
    "overflow": "An overflow on one replica is applied, where the step should be skipped",
    "fails": "It runs without a strategy, and fails under one",
    "default": "A default has changed",
    "computation": "The same settings give another result",
    "initial-values": "A variable starts from other values",
    "unexplained": "Something differs, in no pattern that distcheck knows",
    "equal-draws": "The replicas draw the same random numbers for different rows",
    "schedule": "The learning-rate schedule counts steps, and does not follow the growing batch",
    "summed-loss": "The loss is a sum over rows, so the update grows with the batch",
}
WARNINGS = ("equal-draws", "schedule", "summed-loss")
"""These may be meant, and change the verdict only if they are forbidden."""


def allowable(name: str) -> str:
    """Returns the cause that a user means by `name`."""
    if _letters(name) == "fails":
        raise CannotRun("a program that fails leaves nothing to compare, so that cannot be allowed")
    return _one_of([cause for cause in CAUSES if cause != "fails"], name, "cause")


def forbiddable(name: str) -> str:
    return _one_of(list(WARNINGS), name, "warning")


def _one_of(known: list[str], name: str, what: str) -> str:
    for cause in known:
        if _letters(cause) == _letters(name):
            return cause
    raise CannotRun(
        f"unknown {what} {name}.{suggest(name, known)} The {what}s are {', '.join(known)}."
    )


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower().replace("ization", "isation"))
