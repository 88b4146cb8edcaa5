"""Kernels with a process for each rank, under a real mpiexec."""

import json
import re
import shlex
import sys

import psutil
import pytest
from helpers import ROOT, SUPPORT, refused

from distcheck.conformance.processes import mpi

pytestmark = pytest.mark.skipif(bool(mpi.lacking()), reason=mpi.lacking())
FAULTS = SUPPORT / "rank_faults.py"
EXAMPLE = ROOT / "examples" / "kernels" / "ring_by_rank.py"


@pytest.fixture
def check(distcheck):
    def run(kernel, *options, ranks=2, launcher="mpiexec -n {n}"):
        kernel = kernel if ":" in kernel else f"{FAULTS}:{kernel}"
        limits = ["--ranks", ranks, "--dtype", "float32"]
        return distcheck("kernels", kernel, "--launcher", launcher, *limits, *options)

    return run


def having(done, status):
    return [result for result in done.run["results"] if result["status"] == status]


def test_the_example_does_what_it_says(check):
    right = check(f"{EXAMPLE}:ring", ranks="1-2")
    assert (right.code, right.statuses()) == (0, {"pass", "unsupported"}), right.out + right.err
    wrong = check(f"{EXAMPLE}:as_they_come", "-k", "kernel.ranks", ranks="2,3")
    (failure,) = having(wrong, "fail")
    assert (wrong.code, failure["outcome"]) == (1, "ranks differ")
    assert "ranks=3" in failure["check"]


@pytest.mark.thorough
def test_the_ranks_end_in_order_so_that_mpi_can_tidy_up(check, tmp_path):
    assert check("right_and_says_goodbye", "-k", "kernel.ranks").code == 0
    assert len(list(tmp_path.glob("ended-*"))) == 2


@pytest.mark.thorough
def test_a_kernel_is_told_its_rank_and_may_be_another_collective(check):
    done = check("right_gather", "--collective", "all_gather", "-k", "shapes")
    assert (done.code, done.statuses()) == (0, {"pass"}), done.out + done.err


@pytest.mark.thorough
def test_a_kernel_without_a_root_has_rank_0_in_its_repro_too(check, distcheck, execute, tmp_path):
    done = check("right_broadcast", "--collective", "broadcast", "-k", "kernel.ranks")
    assert done.code == 0, done.out + done.err
    case = done.run["results"][0]["check"]
    words = "repro", f"{FAULTS}:right_broadcast", case, "--launcher", "mpiexec -n {n}"
    (tmp_path / "repro.py").write_text(distcheck(*words).out)
    assert execute(sys.executable, "repro.py").code == 0


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("kernel", "clause", "outcome"),
    [
        ("in_place_on_one_rank", "repeated", "changed input"),
        ("ignores_out", "out", "out is unused"),
        ("recycles_on_one_rank", "repeated", "overwritten result"),
    ],
)
def test_a_wrong_kernel_is_flagged(check, kernel, clause, outcome):
    done = check(kernel, "-k", f"kernel.{clause}")
    assert (done.code, {r["outcome"] for r in having(done, "fail")}) == (1, {outcome})


@pytest.mark.thorough
def test_a_fault_on_one_rank_is_explained_repeated_reported_and_can_be_expected(
    check, distcheck, execute, tmp_path
):
    options = ["last_rank_drops_the_first", "-k", "kernel.ranks"]
    done = check(*options)
    assert done.code == 1
    assert re.search("(?s)rank 1 is wrong at .*contribution of rank 0 were missing", done.out)
    (failure,) = having(done, "fail")
    script = distcheck(*shlex.split(failure["repro"])[1:]).out
    for name, code in ("last_rank_drops_the_first", 1), ("right_sum", 0):
        (tmp_path / "repro.py").write_text(script.replace(options[0], name))
        assert execute(sys.executable, "repro.py").code == code
    assert check(*options, "--write-expect", "known.toml", "--junit", "j.xml").code == 1
    assert '<failure type="fail"' in (tmp_path / "j.xml").read_text()
    assert check(*options, "--expect", "known.toml", "--json", "new.json").code == 0
    assert distcheck("diff", "new.json", "distcheck-results.json").code == 1
    assert check("right_sum", "-k", "kernel.ranks", "--expect", "known.toml", ranks=1).code == 0


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kernel", "shape"), [("raises_on_one_rank", 97), ("breaks_down_after_a_refusal", 2)]
)
def test_an_exception_fails_its_own_case_and_no_later_one(check, kernel, shape):
    done = check(kernel, "-k", "kernel.sizes")
    (failure,) = having(done, "fail")
    assert failure["check"].endswith(f"shape={shape}]")
    assert failure["raised"]["frames"][-1].endswith(f"in {kernel}")
    assert done.statuses() == {"pass", "fail"}


def test_a_hang_is_ended_and_located(check, tmp_path):
    done = check("hangs", "--timeout", 1)
    assert (done.code, len(having(done, "timeout"))) == (1, 2)
    assert done.statuses() == {"timeout", "blocked", "unsupported"}
    assert re.search(r'(?s)rank 1:.*rank_faults.py", line \d+ in hangs', done.out)
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.thorough
def test_the_run_goes_on_behind_a_crash(check):
    done = check("crashes_when_empty", "-k", "sizes or layouts")
    (crash,) = having(done, "crash")
    assert "in crashes_when_empty" in crash["stacks"]
    assert (done.code, done.statuses("kernel.layouts")) == (1, {"pass"})


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("kernel", "settings", "message"),
    [
        ("needs_more", {}, "needs `scale`, which has no default"),
        ("right_sum", {"launcher": "nowhere -n {n}"}, "the launcher nowhere is not installed"),
        ("right_sum", {"launcher": "mpiexec -n 2", "ranks": "2,3"}, "write {n} in the launcher"),
        ("right_sum", {"launcher": "env", "ranks": 1}, "must give each process its rank"),
        ("right_sum", {"ranks": 65}, "at most 64 ranks"),
    ],
)
def test_bad_input_is_not_a_verdict(check, kernel, settings, message):
    refused(check(kernel, **settings), message)


@pytest.mark.thorough
def test_one_page_has_a_column_for_each_library(distcheck, tmp_path):
    done = distcheck("kernels", "mpi", "over_mpi", "--ranks", 2, "--op", "max", "-k", "ranks[")
    assert done.code == 0, done.out + done.err
    page = (tmp_path / "distcheck-report.html").read_text()
    subjects = json.loads((tmp_path / "distcheck-results.json").read_text())["subjects"]
    assert [info["library"] in page for info in subjects.values()] == [True, True]
