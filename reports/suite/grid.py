"""Arranges several runs side by side: a column for each subject of a run, a row for each case."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from distcheck.reports.common.text import printable
from distcheck.reports.suite.model import Clause, Result, Run


@dataclass(frozen=True)
class Column:
    """One subject in one run."""

    subject: str
    short: str
    """The subject without the folders that a reader does not need."""
    variant: str
    """What tells it from other columns of the subject, such as `TF 2.22.0`."""
    run: Run
    """The run, with this column's results only."""

    @property
    def name(self) -> str:
        """Unique in a grid."""
        return f"{self.subject} {self.variant}" if self.variant else self.subject

    @property
    def label(self) -> str:
        return f"{self.short} {self.variant}".rstrip()


@dataclass(frozen=True)
class ClauseRows:
    id: str
    info: Clause
    cases: dict[tuple[str, str], list[Result | None]]
    """For each case id and mode, the result in each column, or None where it did not run."""


def columns(runs: Sequence[Run]) -> list[Column]:
    """Returns the columns, those of one subject together. Each result is in exactly one."""
    by_subject: dict[str, list[Column]] = defaultdict(list)
    names: set[str] = set()
    subjects = {result.subject for run in runs for result in run.results}
    for run in runs:
        for results in _by_subject(run):
            subject = results[0].subject
            variant = _variant(subject, run, runs) if len(runs) > 1 else ""
            if (info := run.subjects.get(subject)) and info.kind == "kernel":
                variant = printable(info.library)
            own = run.model_copy(update={"results": results})
            column = Column(printable(subject), printable(_short(subject, subjects)), variant, own)
            repeat = 1
            while column.name in names:
                repeat += 1
                column = replace(column, variant=f"{variant} #{repeat}".lstrip())
            names.add(column.name)
            by_subject[column.subject].append(column)
    return [column for group in by_subject.values() for column in group]


def _short(subject: str, subjects: Collection[str]) -> str:
    """Returns the shortest end of a path that no other subject has."""
    parts = subject.split("/")
    for start in reversed(range(2, len(parts))):
        end = "/" + "/".join(parts[start:])
        if sum(f"/{other}".endswith(end) for other in subjects) == 1:
            return f"…{end}"
    return subject


def _variant(subject: str, run: Run, runs: Sequence[Run]) -> str:
    """Names the TensorFlow that a subject ran on, and other versions only if they differ."""
    ours, peers = run.environment, [r.environment for r in runs]
    if subject.startswith("ref.") and ":" not in subject:  # A factory may be in `ref.py`.
        words, titles = [], ["NumPy", "Python"]
    else:
        version = ours.get("tensorflow")
        peers = [peer for peer in peers if peer.get("tensorflow") == version]
        words, titles = [f"TF {version}"] if version else [], ["Keras", "Python"]
    for title in titles:
        name = title.lower()
        if name in ours and any(peer.get(name, ours[name]) != ours[name] for peer in peers):
            words.append(f"{title} {ours[name]}")
    if "keras fixes" in ours and not subject.startswith("ref."):
        words.append("Keras fixes")
    return printable(", ".join(words))


def _by_subject(run: Run) -> Iterator[list[Result]]:
    """Splits by subject. A case that a subject ran twice starts a further group."""
    groups: dict[tuple[str, int], list[Result]] = defaultdict(list)
    seen: Counter[tuple[str, tuple[str, str]]] = Counter()
    for result in run.results:
        case = result.subject, case_key(result)
        groups[result.subject, seen[case]].append(result)
        seen[case] += 1
    return iter(groups.values())


def case_key(result: Result) -> tuple[str, str]:
    return printable(result.check), printable(result.mode)


def clauses(grid: Sequence[Column]) -> list[ClauseRows]:
    """Returns the clauses that have a case, in the contract's order."""
    known = {name: info for column in grid for name, info in column.run.clauses.items()}
    found = {name: ClauseRows(printable(name), info, {}) for name, info in known.items()}
    for position, column in enumerate(grid):
        for result in column.run.results:
            if result.clause not in found:
                found[result.clause] = ClauseRows(printable(result.clause), Clause(text=""), {})
            cases, key = found[result.clause].cases, case_key(result)
            if key not in cases:
                cases[key] = [None] * len(grid)
            cases[key][position] = result
    return [clause for clause in found.values() if clause.cases]
