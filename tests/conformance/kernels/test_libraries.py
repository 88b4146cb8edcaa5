"""What is recorded of each library is true, and is all that there is to say."""

import importlib.util
import shlex
import sys

import pytest

from distcheck.adapters.kernels import LIBRARIES
from distcheck.conformance.config import libraries
from distcheck.conformance.kernels import cases, repro, tasks
from distcheck.conformance.kernels.subjects import KernelSubject


@pytest.fixture(params=LIBRARIES)
def name(request):
    if not importlib.util.find_spec(module := LIBRARIES[request.param].module):
        pytest.skip(f"{module} is not installed")
    return request.param


def test_every_pattern_of_a_record_names_a_case():
    catalogue = cases.catalogue(t for name in tasks.COLLECTIVES for t in tasks.on_arrays(name, [2]))
    for entry in [*libraries.records("lacks"), *libraries.records("known")]:
        assert all(entry.covered(catalogue, [pattern]) for pattern in entry.cases), entry


@pytest.mark.thorough_after(1)
def test_a_sample_of_every_collective(distcheck, name):
    done = distcheck("kernels", name, "--ranks", 2, "--dtype", "float32", "-k", "ranks[ or finite")
    assert done.code == 0, done.out + done.err
    assert len({r["check"].split(",")[0] for r in done.run["results"] if r["status"] == "pass"}) > 7


@pytest.mark.thorough
def test_the_whole_result_is_the_recorded_one_and_each_record_has_a_repro(
    distcheck, execute, tmp_path, name
):
    done = distcheck("kernels", name, timeout=1500)
    assert done.code == 0, done.out + done.err
    library = done.run["subjects"][name]["library"].rpartition(" ")[0]
    for entry in [*libraries.lacks_of(library), *libraries.faults_of(library)]:
        case = repro.telling_case(entry)
        command = repro.command(KernelSubject.named(name), case)
        (tmp_path / "repro.py").write_text(distcheck(*shlex.split(command)[1:]).out)
        repeated = execute(sys.executable, "repro.py")
        assert (repeated.code, "Wrong." in repeated.err) == (1, True), command
