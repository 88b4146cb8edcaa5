"""Starts the sides' worker processes in their sandboxes, and runs the program up to a stage."""

from __future__ import annotations

from dataclasses import replace

from distcheck.adapters.errors import CannotRun, NoSandbox
from distcheck.adapters.probe.protocol import Ended, Load, Reply, Settings, Stage
from distcheck.adapters.subjects.subject import Subject
from distcheck.conformance.equiv.incidents import Incidents
from distcheck.conformance.equiv.request import TIMEOUT, Request
from distcheck.conformance.equiv.workers import WorkerSide
from distcheck.conformance.processes.sandbox import caches
from distcheck.conformance.processes.sandbox.downloads import DownloadProxy
from distcheck.conformance.processes.sandbox.settings import Sandbox
from distcheck.conformance.runner.group import Group
from distcheck.conformance.runner.pool import Pool

_HANG_SECONDS = 30.0
_PATIENCE = 4
"""After a first hang, the replicas get this many times as long: they may only have been slow."""


class Launcher:
    """Starts the sides of one attempt at a comparison, and ends them."""

    def __init__(self, pool: Pool, request: Request, incidents: Incidents) -> None:
        self._pool, self._request, self._incidents = pool, request, incidents
        self._open: list[WorkerSide] = []
        self._alone = Subject("tf.default")
        self._folder = pool.supervisor(self._alone).folder
        self._slowest = 0.0
        self._scout: WorkerSide | None = None
        self._scouted = 0
        self.why_no_sandbox = ""
        """If one is wanted, and the system offers none."""
        self._made_caches = caches.make(request.file) if request.sandbox else []
        is_offline = request.sandbox and not request.network
        self._proxy = DownloadProxy(self._folder) if is_offline else None
        try:
            self._spare: WorkerSide | None = self._start(request.subject)
        except BaseException:
            self.close()
            raise
        self.description = self._spare.description
        replicas, gpu = self.description.replicas, self.description.is_on_gpus
        self._alone = replace(self._alone, replicas=replicas, gpu=gpu)

    @property
    def _is_harmless(self) -> bool:
        """Whether the program can neither change a file nor send anything."""
        return self._proxy is not None and not self.why_no_sandbox

    @property
    def may_pass_stages(self) -> bool:
        """After its training, a script saves and uploads what it takes for its results."""
        return self._is_harmless or self._request.stages is not None

    def end(self, side: WorkerSide) -> None:
        self._open.remove(side)
        side.close()

    def close(self) -> None:
        self._scout = None
        self.end_stage()
        if self._proxy:
            self._proxy.close()
        caches.remove_unused(self._made_caches)

    def end_stage(self) -> None:
        for side in [side for side in self._open if side is not self._scout]:
            self.end(side)
        self._spare, self._slowest = None, 0.0

    def send_ahead(self, stage: int) -> None:
        """Lets a baseline look for this later stage meanwhile, if it can disturb no other side."""
        if self._is_harmless and not self._scout:
            self._scout = self._start(self._alone, fills_caches=False)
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
            own_fixes=request.own_fixes,
            with_callbacks=not self.why_no_sandbox,
        )

    def load(self, load: Load) -> tuple[WorkerSide, Stage | Ended]:
        """Runs the program in a new side, until it comes to the stage or ends."""
        side = self._told(load)
        self.hasten(side)
        replies = side.hear(Reply)
        reply = next((reply for reply in replies if isinstance(reply, Ended)), replies[0])
        assert isinstance(reply, Stage | Ended)
        return side, reply

    def _told(self, load: Load) -> WorkerSide:
        """Returns a side that is at work on `load`."""
        if self._scout and load.stage == self._scouted:
            scout, self._scout = self._scout, None
            return scout
        if load.baseline:
            side = self._start(self._alone)
        else:
            side, self._spare = self._spare or self._start(self._request.subject), None
        side.tell(load.model_copy(update={"processes": side.processes}))
        return side

    def hasten(self, side: WorkerSide) -> None:
        """What one replica does in a second, several do not take minutes for, unless they hang."""
        baselines = [other.slowest for other in self._open if other.is_baseline]
        self._slowest = max([self._slowest, *baselines])
        if not (side.is_baseline or self._request.against or self._request.timeout):
            enough = _HANG_SECONDS + 5 * self.description.replicas * self._slowest
            side.timeout = min(TIMEOUT, enough * _PATIENCE if self._incidents.has_hung else enough)

    def _start(self, subject: Subject, *, fills_caches: bool = True) -> WorkerSide:
        request, supervisor = self._request, self._pool.supervisor(subject)
        settings = Settings(seed=request.seed, across_versions=bool(request.against))
        sandbox = Sandbox(
            program=request.file,
            open_folders=[str(supervisor.folder)],
            fills_caches=fills_caches,
            downloads=self._proxy.folder if self._proxy else None,
            several_hosts=bool(subject.listen),
            is_required=request.is_script,
        )
        try:
            group = Group(supervisor, subject, settings, sandbox if request.sandbox else None)
        except NoSandbox as error:
            raise CannotRun(
                f"{error}. Without one, the script can change your files and send data. If that "
                "does no harm, give --no-sandbox"
            ) from None
        timeout, is_baseline = request.timeout or TIMEOUT, subject is self._alone
        side = WorkerSide(group, timeout, self._incidents, is_baseline=is_baseline)
        self._open.append(side)
        self.why_no_sandbox = self.why_no_sandbox or side.why_no_sandbox
        return side
