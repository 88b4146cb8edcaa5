"""What many tests use. Fixtures are in `conftest.py`."""

import contextlib
import importlib
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from faults import patching

from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.runner.examination import Examination
from distcheck.conformance.runner.schedule import assemble, examine
from distcheck.conformance.runner.strategy import StrategyExaminee
from distcheck.conformance.suite.catalogue import built_in
from distcheck.conformance.suite.selection import select

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
DISTCHECK = str(Path(sys.executable).with_name("distcheck"))
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
CATALOGUE = built_in()
_FAULT_MODULES = [
    importlib.import_module(f"faults.{path.stem}")
    for path in sorted(SUPPORT.glob("faults/[a-z]*.py"))
]
FAULTS = patching.FAULTS


def faulty(name):
    """The subject that is a factory of this name in `faults/`."""
    (module,) = [module for module in _FAULT_MODULES if hasattr(module, name)]
    return f"{module.__file__}:{name}"


def one_of_each_area(rows):
    """Parameters that begin with a clause. All but the last of each area are left to `thorough`."""
    rows = list(rows)
    usual = {row[0].partition(".")[0]: row for row in rows}.values()
    return [pytest.param(*row, marks=() if row in usual else pytest.mark.thorough) for row in rows]


@dataclass
class Finished:
    code: int
    out: str
    err: str
    folder: Path

    @property
    def run(self):
        return json.loads((self.folder / "distcheck-results.json").read_text())

    def statuses(self, clause=None):
        results = self.run["results"]
        return {r["status"] for r in results if clause in (None, r["clause"])}


def refused(done, *words):
    assert done.code == 2, done.out + done.err
    assert "Traceback" not in done.err
    for word in words:
        assert word in done.err


def named(name):
    """A subject that the current folder's project may declare."""
    return Configuration.read().subject(name)


def examining(pool, subject, timeout=None, **settings):
    return Examination(StrategyExaminee(pool, subject, Configuration.read(), timeout), **settings)


def examined(pool, subject, selection, modes=(), **settings):
    """Runs some cases without the command, and so without another import of TensorFlow."""
    examination = examining(pool, subject, **settings)
    cases = select(examination.catalogue, selection, modes)
    examine(examination, cases, 1, lambda _: None)
    pool.end_groups(subject)
    return assemble([examination], cases)


def wait_until(condition, process):
    """Returns all that descends from `process` by then."""
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return psutil.Process(process.pid).children(recursive=True)


def survivors(processes):
    """Those that have not ended after a while. Without an init, an orphan stays a zombie."""

    def lives(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while (alive := list(filter(lives, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return alive


def saved(path, key="results"):
    """A list in a JSON file that may not be there yet."""
    return json.loads(path.read_text())[key] if path.exists() else []


WITHOUT_DISTCHECK = (
    "import runpy, sys; sys.modules['distcheck'] = None; "
    "runpy.run_path('repro.py', run_name='__main__')"
)
"""Python code that runs repro.py where distcheck cannot be imported."""
