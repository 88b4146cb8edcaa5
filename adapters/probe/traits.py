"""Classifies an exception that the replicas have raised."""

from __future__ import annotations

import re

from distcheck.adapters.probe import blame
from distcheck.adapters.probe.protocol import Trait

_WORDS = {
    Trait.WRONG_SCOPE: "scope|Strategy|colocate",
    Trait.NESTED_MERGE: "merge_call",
    Trait.NO_AGGREGATION: "must specify an aggregation",
    Trait.IN_RANDOM_LAYER: r"calling (\w*Dropout|Gaussian\w+)",
    Trait.IN_BATCH_NORM: "calling BatchNormalization",
    Trait.IN_GRAPH_LOOP: "while",
    Trait.PER_REPLICA_VALUE: "PerReplica",
}


def of(error: BaseException, text: str) -> set[Trait]:
    traits = {trait for trait, words in _WORDS.items() if re.search(words, text)}
    if blame.passed_through(error, "_maybe_symbolic_build"):
        traits.add(Trait.FIRST_BATCH)
    return traits
