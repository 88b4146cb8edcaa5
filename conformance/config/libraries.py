"""What the libraries that `distcheck kernels` ships subjects for lack, and what they get wrong."""

from __future__ import annotations

import functools
from pathlib import Path

from distcheck.conformance.config.expectations import Expectation
from distcheck.conformance.config.toml_files import read_toml


@functools.cache
def records(kind: str) -> list[Expectation]:
    """`lacks` or `known`. Their subjects are the names that the libraries give themselves."""
    entries = read_toml(Path(__file__).with_suffix(".toml"))[kind]
    return [Expectation(**entry, strict=False) for entry in entries]


def lacks_of(library: str) -> list[Expectation]:
    return [entry for entry in records("lacks") if library in entry.subjects]


def faults_of(library: str) -> list[Expectation]:
    found = (entry for entry in records("known") if library in entry.subjects)
    return [entry.model_copy(update={"subjects": []}) for entry in found]
