"""A worker: builds its strategy once, then executes cases and sends back their records."""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import resource
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, NoReturn

from distcheck.adapters import modes
from distcheck.adapters.live import Live, bring_up, import_tf
from distcheck.adapters.loading import load
from distcheck.adapters.subjects import CannotRun, Subject
from distcheck.conformance import suite, trial
from distcheck.conformance.runner.channel import Channel
from distcheck.conformance.trial import Trial

_MACHINERY = {__file__, modes.__file__, trial.__file__}
_MAX_FRAMES = 6
_MAX_MESSAGE = 4000


def preload(real: bool) -> None:
    """Imports what every worker needs, so that those forked from this process have it."""
    suite.checks()
    with contextlib.suppress(CannotRun):  # The worker will try again, and report it.
        import_tf(real)


def main() -> NoReturn:
    job = json.loads(os.environ.pop("DISTCHECK_JOB"))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    folder = Path(job["folder"])
    stacks = os.open(folder / f"stacks-{os.getpid()}", os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR1, stacks)
    tempfile.tempdir = str(folder)  # So that nothing is left behind by a crash.
    sys.path += [path for path in job["path"] if path not in sys.path]
    del sys.argv[1:]

    connection = socket.socket(socket.AF_UNIX)
    connection.connect(job["address"])
    channel = Channel(connection)
    channel.send({"token": job["token"], "pid": os.getpid(), "rank": job["rank"]})
    subject = Subject(**job["subject"])
    try:
        live = bring_up(subject)
        channel.send({"ready": live.description})
        while True:
            channel.send({"record": execute(live, subject, **channel.receive())})
    except CannotRun as error:
        channel.send({"error": str(error)})
    except EOFError:
        pass
    os._exit(0)


def execute(
    live: Live, subject: Subject, address: str, parameters: dict[str, Any], mode: str
) -> dict[str, Any]:
    """Returns the record of one case."""
    executor = modes.EXECUTORS[mode if subject.real else "eager"](live.tf)
    t = Trial(live.strategy, executor, mode)
    record: dict[str, Any] = {"observations": t.observations}
    try:
        with executor.case():
            load(address)(t, **parameters)
    except BaseException as error:
        record["raised"] = _describe(error)
    return record | {"spoiled": t.spoiled or "raised" in record}


def _describe(error: BaseException) -> dict[str, Any]:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in _MACHINERY
    ]
    # TensorFlow's own frames say little, apart from the one that raised.
    telling = [frame for frame in frames[:-1] if "/tensorflow/" not in frame.filename]
    return {
        "type": type(error).__name__,
        "message": str(error).strip()[:_MAX_MESSAGE],
        "frames": [
            f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}: {frame.line}"
            for frame in (telling + frames[-1:])[-_MAX_FRAMES:]
        ],
    }
