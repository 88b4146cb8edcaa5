"""Runs the suite's cases on the reference or on a mutant of it, each time in a fresh fork."""

from __future__ import annotations

import functools
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from mutants import Importer, Line, Mutant

from distcheck.adapters.subjects.subject import Subject
from distcheck.adapters.tf.live import bring_up
from distcheck.conformance.runner.execution import execute
from distcheck.conformance.runner.group import Attempt
from distcheck.conformance.runner.judge import judge
from distcheck.conformance.runner.messages import RunCase
from distcheck.conformance.suite.catalogue import built_in
from distcheck.reports.suite.model import Result

T = TypeVar("T")

SECONDS_PER_CASE = 5
SUBJECTS = (
    Subject("ref.mirrored", replicas=3),
    Subject("ref.central_storage", replicas=2),
    Subject("ref.default", replicas=1),
    Subject("ref.one_device", replicas=1),
    Subject("ref.mirrored", replicas=1),
    Subject("ref.multi_worker", replicas=2, workers=2),
    Subject("ref.parameter_server", replicas=1, parameter_servers=2),
    Subject("ref.tpu", replicas=2),
)

# The reference runs every mode alike, so one mode of each case id will do.
CASES = list({case.id: case for case in reversed(built_in().cases)}.values())[::-1]

importlib.import_module("distcheck.reference.collectives")  # Never changed, so loaded once.
_live = functools.cache(bring_up)


class Job(NamedTuple):
    """By index, so that it can pass between processes."""

    subject: int
    case: int

    @property
    def clause(self) -> str:
        return CASES[self.case].check.clause

    def run(self, seconds: int = SECONDS_PER_CASE) -> Result:
        """Only in a fork, which a case that hangs will end."""
        subject, case = SUBJECTS[self.subject], CASES[self.case]
        request = RunCase(check=case.check.address, parameters={**case.parameters}, mode=case.mode)
        signal.alarm(seconds)
        return judge(case, subject.name, Attempt(execute(_live(subject), subject, request)))


def in_a_fork(work: Callable[[], T], mutant: Mutant | None = None) -> T | None:
    """Returns the result of `work`, or None if it raised, hung or killed its process."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    if (pid := os.fork()) == 0:
        try:
            if mutant:
                sys.meta_path.insert(0, Importer(mutant))
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            theirs.send(work())
        finally:
            os._exit(0)
    theirs.close()
    try:
        result: T = ours.recv()
    except EOFError:
        return None
    finally:
        os.waitpid(pid, 0)
    return result


@functools.cache
def possible_jobs() -> list[Job]:
    """Every case on every subject that has what it needs."""

    def lacks() -> list[set[str]]:
        return [{lack.capability for lack in _live(s).description.lacks} for s in SUBJECTS]

    return [
        Job(s, c)
        for s, lacking in enumerate(in_a_fork(lacks) or sys.exit("the reference does not start"))
        for c, case in enumerate(CASES)
        if not case.check.needs & lacking
    ]


@functools.cache
def homes() -> dict[str, int]:
    """For each clause, the first subject that can run it."""
    return {job.clause: job.subject for job in reversed(possible_jobs())}


class Coverage:
    """Which of some jobs reach each line of the reference: only they can notice a change to it."""

    def __init__(self, jobs: list[Job]) -> None:
        self._jobs = jobs
        self._by_line = in_a_fork(self._trace) or sys.exit("the unchanged reference fails")

    def reaching(self, mutant: Mutant) -> set[Job]:
        """A line that no case reaches may still run on import, so then all of them count."""
        found = {job for line in mutant.lines for job in self._by_line.get(line, [])}
        return found or set(self._jobs)

    def _trace(self) -> dict[Line, list[Job]]:
        reached: set[Line] = set()

        def trace(frame: FrameType, *_: object) -> Any:
            if file := frame.f_code.co_filename.partition("/reference/")[2]:
                reached.add((file, frame.f_lineno))
                return trace if not file.startswith(("tensor/", "collectives/")) else None
            return None

        found: dict[Line, list[Job]] = {}
        by_subject = [[job for job in self._jobs if job.subject == s] for s in range(len(SUBJECTS))]
        importlib.import_module("distcheck.reference.variables.shared")  # Or one case would.
        threading.settrace(trace)
        sys.settrace(trace)
        for job in self._jobs:
            verdict = job.run(20 * SECONDS_PER_CASE)  # Tracing is slow.
            assert verdict.status == "pass", verdict
            own = by_subject[job.subject]
            for line in list(reached):  # A subject's first job builds it, for all its others too.
                found.setdefault(line, []).extend(own if job == own[0] else [job])
            reached.clear()
        return found
