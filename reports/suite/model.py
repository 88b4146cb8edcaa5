"""The result model: what a run found, and all that a report needs to explain it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict

FORMAT = 1

Status = Literal[
    "pass", "fail", "crash", "timeout", "known", "unexpected-pass", "unsupported", "blocked"
]
STATUSES: tuple[Status, ...] = get_args(Status)
BROKEN: frozenset[Status] = frozenset({"fail", "crash", "timeout"})
FAILING: frozenset[Status] = BROKEN | {"unexpected-pass"}

Basis = Literal["documented", "tested upstream", "convention", "equivalence"]
BASES: dict[Basis, str] = {
    "documented": "the documentation of the source promises it",
    "tested upstream": "it is not documented, but the test named in the source demands it",
    "convention": "nothing promises it, but all of TensorFlow's strategies do it",
    "equivalence": "another result is allowed, but is unlike that of one replica",
}
"""How firmly a clause is promised, the firmest first."""


class _Model(BaseModel):
    # A later release may add keys without a new format number, so unknown ones are kept.
    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)


class Difference(_Model):
    """One stated value that the subject missed. Values are encoded as `values` describes."""

    label: str = ""
    expected: Any
    got: Any
    inputs: Any = None
    """What each replica held when the value was taken."""
    bound: float = 0.0
    """The rounding error that was allowed on each element."""
    symptom: str = ""
    """The name of a familiar wrong answer that `got` equals."""
    reference_agrees: bool = False
    rank: int | None = None
    """The process that saw it, if the subject has several."""


class Raised(_Model):
    """An exception that escaped a check."""

    type: str
    message: str = ""
    frames: list[str] = []
    """The traceback, outermost first, without the frames of distcheck's own machinery."""
    meaning: str = ""
    """If the check itself raised it, over a value of the wrong kind: what was wrong with that."""

    def __str__(self) -> str:
        return self.meaning or f"{self.type}: {self.message}".removesuffix(": ")


class KnownDeviation(_Model):
    """A wrong answer that TensorFlow's own strategies are known to give."""

    subjects: list[str]
    """The built-in subjects that give it. The other fields are those of an expectation."""
    cases: list[str]
    modes: list[str] = []
    outcomes: list[str]
    reason: str


class Result(_Model):
    """The verdict on one case."""

    check: str
    """The case id, such as `all_reduce.sum[dtype=int32]`."""
    clause: str
    subject: str
    mode: str
    status: Status
    seconds: float = 0.0
    reason: str = ""
    """Why the case is known, unsupported, blocked or stale, how its process ended, or what
    the strategy must implement."""
    outcome: str = ""
    """A short form of what went wrong, which an expectation can match."""
    differences: list[Difference] = []
    raised: Raised | None = None
    stacks: str = ""
    """Every thread's stack at a timeout or a crash."""
    log: str = ""
    """The end of the worker's output, kept only where it may explain a failure."""
    blocked_by: str = ""
    """The clause whose failure kept this case from running."""
    missing_hooks: list[str] = []
    """The members, such as `MyExtended.worker_devices`, for want of which the case has failed."""
    same_as: KnownDeviation | None = None
    """The deviation of TensorFlow that has this failure's outcome. It excuses nothing."""
    note: str = ""
    notice: str = ""
    """News that fails nothing: a remark on a right kernel, or a shipped expectation that a
    newer release has made stale."""
    repro: str = ""
    """A shell command that prints a standalone script for this case."""


class Clause(_Model):
    text: str
    source: str = ""
    basis: Basis | None = None
    """How firmly the source promises it."""

    @property
    def explained_basis(self) -> str:
        return f"{self.basis}: {BASES[self.basis]}" if self.basis else ""


class SubjectInfo(_Model):
    kind: str
    replicas: int
    workers: int = 1
    devices: list[str] = []
    library: str = ""
    """Of a kernel, with its version. Its `replicas` are the most ranks that it was given."""

    @property
    def size(self) -> str:
        unit = "rank" if self.kind in ("kernel", "msccl") else "replica"
        count = f"1 {unit}" if self.replicas == 1 else f"{self.replicas} {unit}s"
        return f"up to {count}" if self.kind == "kernel" else count


class Run(_Model):
    """The contents of a result file. Clauses stand in the contract's order, basic ones first."""

    format: int = FORMAT
    environment: dict[str, str] = {}
    complete: bool = True
    """False if the run was stopped before every selected case had a verdict."""
    subjects: dict[str, SubjectInfo] = {}
    clauses: dict[str, Clause] = {}
    results: list[Result]

    @property
    def conforms(self) -> bool:
        return not any(result.status in FAILING for result in self.results)


def tally(results: Iterable[Result]) -> dict[Status, int]:
    """Counts results by status, in the order of `STATUSES`, leaving out zeros."""
    counts = Counter(result.status for result in results)
    return {status: counts[status] for status in STATUSES if counts[status]}


class Verdict(NamedTuple):
    status: Status
    """The status whose sign and colour it is shown in."""
    headline: str


def verdict(results: Iterable[Result], complete: bool) -> Verdict:
    totals = tally(results)
    if FAILING & totals.keys():
        return Verdict("fail", "Does not conform")
    if not complete:
        return Verdict("blocked", "No verdict")
    if "known" in totals:
        return Verdict("pass", "Conforms, apart from known deviations")
    if "pass" not in totals:
        return Verdict("unsupported", "Nothing was checked")
    return Verdict("pass", "Conforms")
