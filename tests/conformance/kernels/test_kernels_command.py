"""`distcheck kernels`: every wrong kernel is flagged and explained, and no right one."""

import re
import shlex
import sys

import psutil
import pytest
from helpers import ROOT, SUPPORT

from distcheck.conformance.kernels import cases, loading, plan, tasks, worker
from distcheck.conformance.kernels.faults import KernelFault
from distcheck.conformance.kernels.messages import LoadKernel
from distcheck.conformance.kernels.subjects import KernelSubject
from distcheck.reports.suite.values import show

FAULTS = SUPPORT / "kernel_faults.py"
EXAMPLES = ROOT / "examples" / "kernels"
OURS = "distcheck.reference.collectives"


@pytest.fixture
def first_fault(monkeypatch):
    """Checks a kernel in this process, up to its first failure, and returns that as one line."""
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))

    def check(address, collective="all_reduce", counts=(3,), dtypes=()):
        subject = KernelSubject.named(address, collective)
        kernels, about = loading.load(LoadKernel(subject=subject, rank=0, ports=[]))
        limits = plan.Limits(counts, dtypes)
        found = cases.catalogue(plan.tasks_of(subject, about, limits)).cases
        assert found
        for case in found:
            try:
                if case.task.clause != "out" or "out" in about.takes[collective]:
                    worker.perform(address, kernels, case.task)
            except KernelFault as fault:
                words = [case.id.removeprefix("kernel."), str(fault)]
                if fault.difference:
                    words += [show(fault.difference.got), fault.difference.symptom]
                return " ".join([*words, *(fault.raised.frames if fault.raised else [])]).strip()
        return None

    return check


@pytest.mark.parametrize(
    "name", ["backwards", "exactly", "stacked", "schedule", "object", "rounds_down", "truncates"]
)
def test_a_right_kernel_passes(first_fault, name):
    assert first_fault(f"{FAULTS}:right_{name}") is None


@pytest.mark.parametrize(
    ("name", "explanation"),
    [
        ("drops_the_odd_rank", "ranks.*as if the contribution of rank 2 were missing"),
        ("drops_the_tail", r"sizes.*shape=1\]"),
        ("skips_a_block", r"sizes.* wrong at \[65536\]"),
        ("ignores_strides", "layouts.*=fortran"),
        ("max_ignores_strides", "layouts.*=max"),
        ("flattens", "shapes.* wrong shape"),
        ("through_float64", "dtypes.*=int64"),
        ("through_float32", "dtypes.*=float64"),
        ("mean_wraps_around", "dtypes.*=int8,op=mean"),
        ("divides_each_term", "dtypes.*=int8,op=mean.* is wrong at"),
        ("widens", "dtypes.* wrong dtype"),
        ("flushes_small_numbers", "range"),
        ("hides_nan", "non_finite.*=max"),
        ("kahan", "non_finite.* nan$"),
        ("max_from_zero", "ranks.*=max"),
        ("counts_an_object_once", "layouts.*layout=one"),
        ("in_place", "ranks.* changed the input of rank 0"),
        ("one_result_for_all", "ranks.* rank 1 shares memory with the result of rank 0"),
        ("ignores_out", r"out.* out\[0\] does not hold"),
        ("recycles_buffers", "repeated.* overwrote"),
        ("returns_the_total", ".* returned ndarray, not a list of one array per rank"),
        ("raises", r".* raised IndexError: .*kernel_faults.py:\d+ in raises$"),
        ("exits", ".* raised SystemExit"),
        ("always_four", "proof.* a schedule for 4 ranks"),
        ("bare_rounds", "proof.* returned tuple, not a Schedule"),
        ("flat_rounds", "proof.* a round must be a list of Send"),
    ],
)
def test_a_wrong_kernel_is_explained(first_fault, name, explanation):
    assert re.match(explanation, first_fault(f"{FAULTS}:{name}") or "it passed")


def test_a_lost_rank_shows_among_many_in_bfloat16(first_fault):
    limits = {"counts": [201], "dtypes": ["bfloat16"]}
    assert first_fault(f"{FAULTS}:drops_the_odd_rank", **limits).startswith("ranks[")
    assert first_fault(f"{FAULTS}:right_backwards", **limits) is None


def test_every_rank_count_and_root_is_tried(first_fault):
    assert "ranks=37" in first_fault(f"{FAULTS}:wrong_at_37", counts=())
    assert "root=1" in first_fault(f"{FAULTS}:ignores_the_root", "broadcast")
    assert "is wrong" in first_fault(f"{FAULTS}:always_from_the_middle", "broadcast")
    assert first_fault(f"{OURS}.ring:broadcast", "broadcast") is None
    assert "wrong shape" in first_fault(f"{OURS}:all_reduce", "reduce_scatter")


def test_the_examples_do_what_they_say(distcheck, execute, first_fault):
    done = distcheck("kernels", f"{EXAMPLES / 'chain.py'}:chain", "--ranks", "1-3,8")
    assert (done.code, done.err) == (0, ""), done.out
    done = distcheck("kernels", f"{EXAMPLES / 'chain.py'}:hasty_chain")
    assert done.code == 1
    assert "Rank 0, chunk 0: the contribution of rank 0 is missing" in done.out
    assert "It never fails with ranks = 1, 2." in done.out
    done = distcheck(
        "kernels", f"{FAULTS}:ignores_the_root", "--collective", "broadcast", "--ranks", 4
    )
    assert "It never fails with root = 0." in done.out
    assert first_fault(f"{EXAMPLES / 'pairwise.py'}:pairwise") is None
    assert "not bitwise equal" in first_fault(f"{EXAMPLES / 'pairwise.py'}:own_first")
    assert execute(sys.executable, EXAMPLES / "chain.py").out.startswith("[ 0  6 12]")


def test_a_hang_is_located_and_leaves_no_process(distcheck, tmp_path):
    done = distcheck("kernels", f"{FAULTS}:hangs", "--timeout", 2, "-k", "kernel.ranks")
    assert done.code == 1
    assert "TIMEOUT kernel.ranks[collective=all_reduce,ranks=3," in done.out
    assert re.search(r'kernel_faults.py", line \d+ in hangs', done.out)
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.thorough
def test_a_crash_is_located(distcheck):
    done = distcheck("kernels", f"{FAULTS}:crashes")
    assert done.code == 1
    assert re.search(r"(?s)CRASH .*Segmentation fault.*line \d+ in crashes", done.out)


@pytest.mark.thorough
def test_what_a_kernel_prints_is_shown_as_text(distcheck):
    done = distcheck("kernels", f"{FAULTS}:returns_nothing", "--ranks", 2, "--dtype", "int8")
    assert done.code == 1
    assert "It returned NoneType" in done.out
    assert "  Log       \\x1b[31mred\n" in done.out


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


def test_an_id_leads_back_to_its_case():
    given = [task for name in tasks.COLLECTIVES for task in tasks.on_arrays(name, [2, 3, 40])]
    given += tasks.on_symbols("reduce", range(1, 30), rooted=True)
    found = cases.catalogue(given).cases
    assert len({case.id for case in found}) == len(found)
    for case in found[::41]:
        assert cases.find(case.id).task == case.task


def test_refused_dtypes_hide_no_other_fault_and_the_advice_makes_it_green(distcheck, tmp_path):
    words = "kernels", f"{FAULTS}:refuses_dtypes_and_hides_nan", "--ranks", 2
    done = distcheck(*words)
    assert done.code == 1
    lost, refused = done.out.split("\n\nFAIL ")[1:]
    assert lost.startswith("kernel.non_finite")
    assert "It fails only with op = max." in lost
    assert "It raises in every case with dtype = bfloat16, longdouble, complex64," in refused
    option = re.search("give (--dtype .*)", refused)[1].split()
    assert option == ["--dtype", "float32,float16,float64"]
    (tmp_path / "known.toml").write_text(lost[lost.index("[[known]]") :])
    assert distcheck(*words, *option, "--expect", "known.toml").code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["known.toml"]


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("wrong", "right", "chosen"),
    [
        ("drops_the_odd_rank", "right_backwards", "kernel.ranks"),
        ("ignores_strides", "right_backwards", "fortran"),
        ("wrong_at_37", "right_schedule", "ranks=37"),
    ],
)
def test_any_kernel_has_result_files_expectations_and_repros(
    distcheck, execute, tmp_path, wrong, right, chosen
):
    words = "kernels", f"{FAULTS}:{wrong}", "--ranks", "3,37", "-k", chosen
    files = "--json", "distcheck-results.json", "--junit", "j.xml", "--markdown", "m.md"
    done = distcheck(*words, *files, "--write-expect", "known.toml")
    failure = next(result for result in done.run["results"] if result["status"] == "fail")
    assert done.code == 1
    assert '<failure type="fail"' in (tmp_path / "j.xml").read_text()
    assert "Does not conform" in (tmp_path / "m.md").read_text()
    assert distcheck(*words, "--expect", "known.toml").code == 0
    script = distcheck(*shlex.split(failure["repro"])[1:]).out
    for name, code in (wrong, 1), (right, 0):
        (tmp_path / "repro.py").write_text(script.replace(wrong, name))
        assert execute(sys.executable, "repro.py").code == code


def test_a_fault_has_the_inputs_of_all_ranks_as_numbers(distcheck):
    kernel = f"{FAULTS}:drops_the_odd_rank"
    done = distcheck(
        "kernels", kernel, "--ranks", 15, "-k", "ranks[", "--json", "distcheck-results.json"
    )
    (difference,) = done.run["results"][0]["differences"]
    inputs = [each["values"][0] for each in difference["inputs"]["replicas"]]
    assert len(inputs) == 15
    assert difference["expected"]["values"] == [pytest.approx(sum(inputs), abs=1e-4)]


def test_a_built_in_algorithm_is_a_subject(distcheck):
    done = distcheck("kernels", "bruck", "auto", "--ranks", 3, "--json", "distcheck-results.json")
    assert (done.code, done.statuses()) == (0, {"pass"}), done.out + done.err
    assert {"kernel.algorithm", "kernel.written", "kernel.dtypes"} <= done.run["clauses"].keys()


@pytest.mark.thorough
def test_all_built_ins(distcheck):
    done = distcheck("kernels", "--json", "distcheck-results.json", timeout=900)
    assert (done.code, done.statuses()) == (0, {"pass"}), done.out + done.err
