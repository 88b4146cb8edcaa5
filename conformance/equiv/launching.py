"""Starts sides, and runs the program in them up to a stage."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from distcheck.adapters.probe.protocol import Ended, Load, Reply, Settings, Stage
from distcheck.adapters.subjects.subject import Subject
from distcheck.conformance.equiv.progress import Progress
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.sides import SideFailed
from distcheck.conformance.equiv.views import Views
from distcheck.conformance.equiv.workers import WorkerSide
from distcheck.conformance.runner.group import Group
from distcheck.conformance.runner.pool import Pool

NO_VIEW = (
    "This system allows no copy-on-write view of your folders, so the program's set-up, which "
    "runs several times, can change your files."
)
_HANG_SECONDS = 30.0


class CannotSeal(Exception):
    """The system has no way to keep a program from uploading and overwriting."""


class Launcher:
    """The first baseline sets itself up alone, since a set-up may download something."""

    def __init__(self, pool: Pool, request: Request, progress: Progress) -> None:
        self._pool, self._request, self._progress = pool, request, progress
        self._open: list[WorkerSide] = []
        self._alone = Subject("tf.default")
        self._folder = pool.supervisor(self._alone).folder
        self._views = Views(request, self._folder)
        self._inheriting = False
        self._slowest = 0.0
        self._scout: WorkerSide | None = None
        self._scouted = 0
        self.has_views = True
        self._spare: WorkerSide | None = self._start(request.subject, 1, must_be_sealed=False)
        self.description = self._spare.description
        replicas, gpu = self.description.replicas, self.description.is_on_gpus
        self._alone = replace(self._alone, replicas=replicas, gpu=gpu)

    def end(self, side: WorkerSide) -> None:
        self._open.remove(side)
        side.close()

    def close(self) -> None:
        self._scout = None
        self.end_stage()
        self._views.tidy()

    def end_stage(self) -> None:
        for side in [side for side in self._open if side is not self._scout]:
            self.end(side)
        self._spare, self._slowest = None, 0.0

    def send_ahead(self, stage: int) -> None:
        """Lets a baseline look for this later stage meanwhile, if it can be sealed."""
        if not self._scout:
            with contextlib.suppress(CannotSeal):
                self._scout = self._start(self._alone, stage, must_be_sealed=True)
                self._scout.tell(self.first_request(stage))
                self._scouted = stage

    def first_request(self, stage: int) -> Load:
        request, pickled = self._request, self._folder / f"function-{id(self)}"
        if request.pickled:
            pickled.write_bytes(request.pickled)
        return Load(
            file=request.file,
            name=request.name,
            pickled=str(pickled) if request.pickled else "",
            arguments=request.arguments,
            stage=stage,
            replicas=self.description.replicas,
            synchronise=self.description.replicas > 1,
        )

    def load(self, load: Load, *, as_a_control: bool = False) -> tuple[WorkerSide, Stage | Ended]:
        """A control is a baseline on the subject's network, which may be a private one."""
        subject = self._alone if load.baseline else self._request.subject
        host = self._request.subject if as_a_control else subject
        offline = load.stage > 1 or bool(host.tasks())
        while True:
            side = self._told(load, subject, host)
            try:
                return side, self._hear(side)
            except SideFailed as failure:
                early = not failure.reply.noticed.stages_passed and not failure.lost
                if self._inheriting or not (offline and early and self._views.first_has_written):
                    raise
            self.end(side)
            self._inheriting = True  # It may miss what the first baseline has downloaded.

    def _told(self, load: Load, subject: Subject, host: Subject) -> WorkerSide:
        """Returns a side that is at work on `load`."""
        if self._scout and load.stage == self._scouted:
            scout, self._scout = self._scout, None
            return scout
        side, self._spare = (None, self._spare) if load.baseline else (self._spare, None)
        required = self._request.stages is None
        side = side or self._start(subject, load.stage, host, must_be_sealed=required)
        side.tell(load.model_copy(update={"processes": side.processes}))
        return side

    def _hear(self, side: WorkerSide) -> Stage | Ended:
        self.hasten(side)
        replies = side.hear(Reply)
        reply = next((reply for reply in replies if isinstance(reply, Ended)), replies[0])
        assert isinstance(reply, Stage | Ended)
        return reply

    def hasten(self, side: WorkerSide) -> None:
        """What one replica does in a second, several do not take minutes for, unless they hang."""
        baselines = [other.slowest for other in self._open if other.is_baseline]
        self._slowest = max([self._slowest, *baselines])
        if not side.is_baseline and not self._request.against:
            enough = _HANG_SECONDS + 5 * self.description.replicas * self._slowest
            side.timeout = min(self._request.timeout, enough)

    def _start(
        self, subject: Subject, stage: int, host: Subject | None = None, *, must_be_sealed: bool
    ) -> WorkerSide:
        request, is_baseline = self._request, subject is self._alone
        supervisor = self._pool.supervisor(host or subject)
        settings = Settings(seed=request.seed, across_versions=bool(request.against))
        cluster = bool((host or subject).tasks())
        for sealed in dict.fromkeys([stage > 1, False]):
            view = self._views.new(
                supervisor.folder,
                is_baseline=is_baseline,
                sealed=sealed,
                inheriting=self._inheriting,
                cluster=cluster,
            )
            group = Group(supervisor, subject, settings, view)
            side = WorkerSide(group, request.timeout, is_baseline=is_baseline)
            if side.is_confined or not sealed:
                break
            side.close()
            if must_be_sealed:
                raise CannotSeal
        self._open.append(side)
        if self.has_views and not side.is_confined:
            self.has_views = False
            self._progress.announce(f"Warning: {NO_VIEW}")
        return side
