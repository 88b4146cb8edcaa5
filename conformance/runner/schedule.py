"""Runs many cases at once, and assembles what has been found into a run."""

from __future__ import annotations

import itertools
import platform
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from importlib import metadata
from queue import SimpleQueue
from typing import Any

from distcheck.adapters.subjects.capabilities import ALL_GATHER, DATASETS, EAGER, GATHER
from distcheck.adapters.subjects.subject import Subject
from distcheck.conformance.runner.examination import OWN_ERROR, Examination
from distcheck.conformance.suite.cases import Case
from distcheck.conformance.suite.catalogue import INDEPENDENCE, Catalogue
from distcheck.reference.collectives.tuned.threads import cores
from distcheck.reports.suite.model import BROKEN, FAILING, Result, Run

_TRACES_EVEN_EAGERLY = frozenset({ALL_GATHER, DATASETS, GATHER})


def examine(
    examination: Examination[Any],
    cases: Sequence[Case],
    jobs: int,
    on_result: Callable[[Result], None],
    exit_first: bool = False,
) -> bool:
    """Calls `on_result` in this thread for each case. Returns False if it stopped at a failure."""
    last = [case for case in cases if case.check.clause == INDEPENDENCE]
    for phase in ([case for case in cases if case not in last], last):
        # A thread takes a whole clause, since a clause's cases wait for its first.
        clauses = [list(group) for _, group in itertools.groupby(phase, lambda case: case.check)]
        done: SimpleQueue[Result | BaseException] = SimpleQueue()
        stop = threading.Event()
        pending = iter(clauses)
        for _ in range(min(jobs, len(clauses))):
            threading.Thread(
                target=_work, args=(examination, pending, done, stop), daemon=True
            ).start()
        try:
            for _ in phase:
                result = done.get()
                if isinstance(result, BaseException):
                    raise result
                on_result(result)
                broken = result.status in FAILING or result.status == "blocked"
                if exit_first and broken:
                    return False
        finally:
            stop.set()
    return True


def broad_first(cases: Sequence[Case]) -> list[Case]:
    """Orders cases so that a fault shows early.

    The rounds are: one case of every clause; its others in the same mode; one in each further
    mode; and the rest. In each round the cheap ones come first.
    """

    def place(case: Case) -> tuple[bool, bool, int, bool]:
        further_mode = case.mode != case.check.modes[0]
        costly = case.mode != EAGER or not _TRACES_EVEN_EAGERLY.isdisjoint(case.check.needs)
        return bool(case.forerunners), further_mode, len(case.forerunners), costly

    return sorted(cases, key=place)


def _work(
    examination: Examination[Any],
    clauses: Iterator[list[Case]],
    done: SimpleQueue[Result | BaseException],
    stop: threading.Event,
) -> None:
    try:
        for case in itertools.chain.from_iterable(clauses):
            if stop.is_set():
                return
            done.put(examination.result(case))
    except BaseException as error:
        done.put(error)


def default_jobs(subject: Subject, *, exit_first: bool) -> int:
    if not (subject.tasks() or exit_first):
        # A job also waits for its twin and for prerequisites, so a spare one keeps the cores busy.
        return min(cores() + 1, 4)
    # Ranks wait for one another much of the time, so a group of two keeps about one core busy.
    return max(2 * min(cores(), 4) // max(len(subject.ranks()), 2), 1)


def assemble(examinations: Sequence[Examination[Any]], selected: Collection[Case]) -> Run:
    """Holds the selected cases that have a result, and any prerequisite that is broken."""
    chosen, parts, complete = set(selected), [], True
    for examination in examinations:
        finished = examination.finished()
        complete &= chosen <= finished.keys()
        cases = filter(finished.__contains__, examination.catalogue.all_cases)
        kept = [finished[c] for c in cases if c in chosen or finished[c].status in BROKEN]
        parts.append(examination.as_run(kept))
    return join(parts, examinations[0].catalogue, complete=complete)


def join(parts: Sequence[Run], catalogue: Catalogue, *, complete: bool) -> Run:
    """Makes one run of several. A case that is in more than one counts once."""
    results = {(r.subject, r.check, r.mode): r for part in parts for r in part.results}
    clauses = {name: clause for part in parts for name, clause in part.clauses.items()}
    environment = {"distcheck": metadata.version("distcheck"), "platform": platform.platform()}
    return Run(
        environment=environment | {k: v for part in parts for k, v in part.environment.items()},
        complete=complete and not any(r.blocked_by == OWN_ERROR for r in results.values()),
        subjects={name: info for part in parts for name, info in part.subjects.items()},
        # Under xdist, only the workers' catalogues have the checks of a test module.
        clauses={name: clauses[name] for name in [*catalogue.checks, *clauses] if name in clauses},
        results=list(results.values()),
    )
