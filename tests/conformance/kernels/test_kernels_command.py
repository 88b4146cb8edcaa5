"""`distcheck kernels`: every wrong kernel is flagged and explained, and no right one."""

import re
import sys

import psutil
import pytest
from helpers import ROOT, SUPPORT

from distcheck.adapters.user_code.address import Address
from distcheck.conformance.kernels import users
from distcheck.conformance.processes.messages import Checked, CheckKernel

FAULTS = SUPPORT / "kernel_faults.py"
EXAMPLES = ROOT / "examples" / "kernels"
OURS = "distcheck.reference.collectives"


@pytest.fixture
def first_fault(monkeypatch):
    """Checks a kernel in this process, up to its first failure, and returns that as one line."""
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))

    def check(address, collective="all_reduce", counts=(3,)):
        kernel, passed = Address.parse(address), 0
        request = CheckKernel(kernel=kernel, collective=collective, counts=counts, timeout=20)
        for result in (m.result for m in users.check(request) if isinstance(m, Checked)):
            if result.status == "fail":
                return " | ".join([result.area, result.label, *result.evidence.values()])
            passed += 1
        assert passed
        return None

    return check


@pytest.mark.parametrize("name", ["backwards", "exactly", "stacked", "schedule", "object"])
def test_a_right_kernel_passes(first_fault, name):
    assert first_fault(f"{FAULTS}:right_{name}") is None


@pytest.mark.parametrize(
    ("name", "explanation"),
    [
        ("drops_the_odd_rank", "rank counts .*as if the contribution of rank 2 were missing"),
        ("drops_the_tail", r"sizes .* shape \(1,\)"),
        ("skips_a_block", r"sizes .* wrong at \[65536\]"),
        ("ignores_strides", "layouts .* Fortran order"),
        ("flattens", "shapes .* wrong shape"),
        ("through_float64", "dtypes .* int64"),
        ("through_float32", "dtypes .* float64"),
        ("mean_wraps_around", "dtypes .* int8, .* mean"),
        ("widens", "dtypes .* wrong dtype"),
        ("flushes_small_numbers", "range "),
        ("hides_nan", "NaN and infinity .* max"),
        ("kahan", "NaN and infinity .* nan$"),
        ("max_from_zero", "rank counts .* max"),
        ("counts_an_object_once", "layouts .* one array on all ranks"),
        ("in_place", "rank counts .* changed the input of rank 0"),
        ("one_result_for_all", "rank counts .* rank 1 shares memory with the result of rank 0"),
        ("ignores_out", r"out .* out\[0\] does not hold"),
        ("recycles_buffers", "repeated calls .* overwrote"),
        ("returns_the_total", ".* returned ndarray, not a list of one array per rank"),
        ("raises", r".* raised IndexError: .*kernel_faults.py:\d+ in raises$"),
        ("exits", ".* raised SystemExit"),
        ("always_four", "proofs .* a schedule for 4 ranks"),
        ("bare_rounds", "proofs .* returned tuple, not a Schedule"),
        ("flat_rounds", "proofs .* a round must be a list of Send"),
    ],
)
def test_a_wrong_kernel_is_explained(first_fault, name, explanation):
    assert re.match(explanation, first_fault(f"{FAULTS}:{name}") or "it passed")


def test_every_rank_count_and_root_is_tried(first_fault):
    assert "37 ranks" in first_fault(f"{FAULTS}:wrong_at_37", counts=())
    assert "root 1" in first_fault(f"{FAULTS}:ignores_the_root", "broadcast")
    assert first_fault(f"{OURS}.ring:broadcast", "broadcast") is None
    assert "wrong shape" in first_fault(f"{OURS}:all_reduce", "reduce_scatter")


def test_the_examples_do_what_they_say(distcheck, execute, first_fault):
    done = distcheck("kernels", f"{EXAMPLES / 'chain.py'}:chain", "--ranks", "1-3,8")
    assert (done.code, done.err) == (0, ""), done.out
    done = distcheck("kernels", f"{EXAMPLES / 'chain.py'}:hasty_chain")
    assert done.code == 1
    assert "rank 0, chunk 0: the contribution of rank 0 is missing" in done.out
    assert "It never fails with ranks = 1, 2." in done.out
    assert first_fault(f"{EXAMPLES / 'pairwise.py'}:pairwise") is None
    assert "not bitwise equal" in first_fault(f"{EXAMPLES / 'pairwise.py'}:own_first")
    assert execute(sys.executable, EXAMPLES / "chain.py").out.startswith("[ 0  6 12]")


def test_a_hang_is_located_and_leaves_no_process(distcheck, tmp_path):
    done = distcheck("kernels", f"{FAULTS}:hangs", "--timeout", 2)
    assert done.code == 1
    assert "TIMEOUT rank counts: all_reduce, 3 ranks" in done.out
    assert re.search(r"kernel_faults.py:\d+ in hangs", done.out)
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.thorough
def test_a_crash_is_located(distcheck):
    done = distcheck("kernels", f"{FAULTS}:crashes")
    assert done.code == 1
    assert re.search(r"(?s)CRASH .*Segmentation fault.*kernel_faults.py:\d+ in crashes", done.out)


@pytest.mark.thorough
def test_what_a_kernel_prints_is_shown_as_text(distcheck):
    done = distcheck("kernels", f"{FAULTS}:returns_nothing", "--ranks", 2, "--dtype", "int8")
    assert done.code == 1
    assert "it returned NoneType" in done.out
    assert "  Output    \\x1b[31mred\n" in done.out


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("broken.py", "is not of the form FILE.py:NAME"),
        ("absent.py:f", "absent.py: no such file"),
        ("broken.py:f", "SyntaxError"),
        (f"{FAULTS}:kahn", "Did you mean kahan?"),
        (f"{FAULTS}:needs_more", "needs `scale`, which has no default"),
    ],
)
def test_bad_input_is_not_a_verdict(distcheck, tmp_path, kernel, message):
    (tmp_path / "broken.py").write_text("def f(:")
    done = distcheck("kernels", kernel)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert "Traceback" not in done.err
