"""`distcheck bench`: what it reports, never how fast it is."""

import importlib.util
import itertools
import json
import sys

import pytest
from playwright.sync_api import expect

from distcheck.conformance.bench import gallery, timing
from distcheck.conformance.bench.messages import TimeAllReduce, Timed
from distcheck.conformance.processes import mpi
from distcheck.reference.collectives import ALGORITHMS, schedule_for
from distcheck.reports.bench import page as bench_html
from distcheck.reports.bench.model import Bench, Timing

CONTROLLER = """
import sys
from distcheck.conformance.cli import main
code = main()
assert not {"tensorflow", "mpi4py"} & sys.modules.keys()
sys.exit(code)
"""


def timed(name, size, seconds, wrong=0, library="", quartiles=(0.98, 1.03)):
    return Timing(name, size, seconds, tuple(q * seconds for q in quartiles), 7, wrong, library)


def test_everything_installed_is_timed_outside_the_controller(execute, tmp_path):
    options = ["--ranks", 2, "--max-size", "2KiB", "--algorithm", "ring", "--json", "b.json"]
    done = execute(sys.executable, "-c", CONTROLLER, "bench", *options)
    assert (done.code, done.err) == (0, "")
    data = json.loads((tmp_path / "b.json").read_text())
    installed = {"tensorflow": importlib.util.find_spec("tensorflow"), "mpi": not mpi.lacking()}
    assert data["skipped"].keys() == {name for name in installed if not installed[name]}
    names = {"distcheck", "ring", "copy", *filter(installed.get, installed)}
    names |= {"over_mpi"} if installed["mpi"] else set()
    assert {(row["name"], row["size"], row["wrong"]) for row in data["timings"]} == {
        (name, size, 0) for name in names for size in (1024, 2048)
    }
    for row in data["timings"]:
        assert 0 < row["quartiles"][0] <= row["seconds"] <= row["quartiles"][1]
    assert "spread" in done.out and "busbw" in done.out


def test_wrong_elements_are_counted(monkeypatch):
    monkeypatch.setattr(timing, "all_reduce", lambda *_, **__: None)
    rows = [
        m.timing for m in timing.ours(TimeAllReduce(ranks=3, sizes=[1024])) if isinstance(m, Timed)
    ]
    assert [(row.name, row.wrong) for row in rows] == [("distcheck", 3 * 256), ("copy", 0)]


def test_bandwidths_are_those_of_nccl_tests():
    rows = [("over_mpi", 0.001, 0), ("mpi", 0.004, 2)]
    timings = [timed(name, 1 << 20, seconds, wrong, "MPICH 5") for name, seconds, wrong in rows]
    (race,) = Bench(2, 4, timings).races()
    assert race.cells(timings[1]) == [
        "1 MiB",
        "MPICH 5",
        "4,000.0",
        "5%",
        "0.2621",
        "0.3932",
        "2",
        "4.00",
    ]


def test_the_lead_names_the_fastest_of_each_race_and_never_the_copy():
    rows = {
        ("distcheck", ""): [4, 4, 4],
        ("copy", ""): [1, 2, 2],
        ("tensorflow", ""): [8, 8, 12],
        ("over_mpi", "A 1"): [6, 4, 2],
        ("mpi", "A 1"): [9, 9, 3],
        ("over_mpi", "B 2"): [7, 5, 2.1],
        ("mpi", "B 2"): [3, 4.1, 9],
    }
    timings = [
        timed(name, 1024 << i, seconds, 0, library)
        for (name, library), times in rows.items()
        for i, seconds in enumerate(times)
    ]
    bench = Bench(4, 2, timings)
    assert bench.headline() == "At 4 KiB, over_mpi is fastest"
    assert bench.conclusions() == [
        "With 2 processes, B 2 is fastest at 1 KiB, by 2.0 times; B 2 and over_mpi are level at "
        "2 KiB; over_mpi is fastest at 4 KiB, by 1.5 times.",
        "With 4 ranks in one process, distcheck is fastest from 1 KiB to 4 KiB, "
        "by 2.0 to 3.0 times.",
        "Beside a plain copy, distcheck takes 4.00 times as long at 1 KiB and 2.00 "
        "times as long at 4 KiB.",
    ]


def test_timings_whose_spreads_overlap_are_level():
    ours = timed("distcheck", 1024, 4, quartiles=(0.9, 1.5))
    bench = Bench(4, 2, [ours, timed("copy", 1024, 5), timed("tensorflow", 1024, 6)])
    assert bench.conclusions() == [
        "With 4 ranks in one process, distcheck and tensorflow are level at 1 KiB.",
        "Beside a plain copy, distcheck takes about as long at 1 KiB.",
    ]


def test_the_fastest_copy_counts_and_has_its_quartiles(monkeypatch):
    seconds = {"distcheck": [9, 9], "copy on 1": [7, 7], "copy on 3": [5, 1, 3, 2, 80]}
    monkeypatch.setenv("DISTCHECK_THREADS", "3")
    monkeypatch.setattr(timing, "_race", lambda calls: {name: seconds[name] for name in calls})
    *_, last = timing.ours(TimeAllReduce(ranks=2, sizes=[1024]))
    assert last.timing == Timing("copy", 1024, 3, (2, 5), 5, 0)


def test_no_label_of_an_arrow_covers_another():
    for drawing in (drawing for drawn in gallery.algorithms() for drawing in drawn.drawings):
        labels = [arrow.label for arrow in drawing.arrows()]
        assert not any(a.covers(b) for a, b in itertools.combinations(labels, 2)), drawing.caption


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--algorithm", "rign", "Did you mean ring?"),
        ("--max-size", "12", "not a size"),
        ("--json", "absent/b.json", "cannot write"),
    ],
)
def test_bad_options_are_refused_before_any_timing(distcheck, option, value, message):
    done = distcheck("bench", option, value)
    assert (done.code, done.out) == (2, "")
    assert message in done.err


@pytest.mark.thorough
def test_a_launcher_that_fails_is_named_with_what_it_printed(distcheck):
    launcher = "sh -c 'echo no slots for {n} >&2; exit 3'"
    done = distcheck("bench", "--ranks", 2, "--max-size", "1KiB", "--launcher", launcher)
    assert done.code == 2
    assert "while timing sh -c" in done.err and "no slots for 2" in done.err


@pytest.mark.browser
def test_the_page_plots_and_draws_offline_in_both_themes(browser, tmp_path):
    timings = [timed("distcheck", size, size / 1e9, 1) for size in (1024, 4096)]
    timings += [timed("copy", size, size / 2e9, 0) for size in (1024, 4096)]
    bench = Bench(4, 2, timings, skipped={"mpi": "<script>alert(1)</script>"})
    path, problems = tmp_path / "bench.html", []
    path.write_text(bench_html.render(bench, gallery.algorithms(), gallery.model()), "utf-8")
    with browser.new_page(viewport={"width": 390, "height": 800}, offline=True) as page:
        page.on("console", lambda message: problems.append(message.text))
        page.goto(path.as_uri())
        expect(page.locator("#verdict.fail")).to_contain_text("2 wrong elements")
        expect(page.get_by_text("mpi was not timed: <script>")).to_be_visible()
        expect(page.locator(".plots svg")).to_have_count(4)
        for ranks in (4, 6):
            page.get_by_label(f"{ranks} ranks", exact=True).check()
            expect(page.locator(".schedule:visible")).to_have_count(len(ALGORITHMS))
            rounds = page.locator(".schedule:visible text", has_text="round")
            expect(rounds).to_have_count(
                sum(len(schedule_for(a, ranks).rounds) for a in ALGORITHMS)
            )
        expect(page.locator(".plots text", has_text="copy")).to_have_count(2)
        bars = page.locator(".plots [id*=axes_] [id*=LineCollection] path")
        expect(bars).to_have_count(2 * len(timings))
        page.get_by_text("All 4 timings").click()
        expect(page.get_by_role("cell", name="5%")).to_have_count(4)
        arrows = page.locator(".schedule:visible line").count()
        expect(page.locator(".schedule:visible .chunks")).to_have_count(arrows)
        heights = (
            "texts => texts.map(t => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a)"
        )
        assert min(page.locator(".plots text").evaluate_all(heights)) >= 10
        label = page.locator(".plots text").first
        expect(label).to_have_css("fill", "rgb(27, 34, 43)")
        page.select_option("#theme", "dark")
        expect(label).to_have_css("fill", "rgb(228, 233, 239)")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert problems == []
