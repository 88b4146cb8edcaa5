"""`distcheck kernels FILE.xml`, and its page."""

import shlex
import sys

import pytest
from helpers import refused
from msccl_files import OWN_FIRST, SWAP, pair
from playwright.sync_api import expect


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "right.xml").write_text(pair(*SWAP))
    (tmp_path / "order.xml").write_text(OWN_FIRST)
    (tmp_path / "<b>race.xml").write_text(pair(SWAP[0], "-1 -1 0: re s0>i0"))
    (tmp_path / "broken.xml").write_text("<algo")


def test_another_order_is_wrong_unless_it_is_allowed(distcheck):
    done = distcheck("kernels", "order.xml")
    assert done.code == 1
    assert "FAIL order" in done.out
    assert "rank 0, thread block 2, step 1 (line 13)" in done.out
    assert distcheck("kernels", "order.xml", "--allow", "order").code == 0
    done = distcheck(
        "kernels", "<b>race.xml", "--allow", "order", "--json", "distcheck-results.json"
    )
    assert done.code == 1
    assert done.run["results"][0]["repro"] == "distcheck kernels '<b>race.xml' --allow order"


@pytest.mark.thorough
def test_a_file_that_cannot_be_read_costs_the_others_nothing(distcheck, tmp_path):
    done = distcheck("kernels", "broken.xml", "absent.xml", "right.xml", "--junit", "j.xml")
    assert "<error " in (tmp_path / "j.xml").read_text()
    refused(done, "broken.xml: it is not well-formed", "absent.xml: no such file")
    assert "Proven for every interleaving" in done.out


def test_a_file_has_results_expectations_and_a_repro(distcheck, execute, tmp_path):
    files = "order.xml", "right.xml"
    done = distcheck("kernels", *files, "--json", "distcheck-results.json", "--write-expect", "k")
    wrong, right = done.run["results"]
    assert (done.code, wrong["outcome"], right["status"]) == (1, "order", "pass")
    assert distcheck("kernels", *files, "--expect", "k").code == 0
    (tmp_path / "repro.py").write_text(distcheck(*shlex.split(wrong["repro"])[1:]).out)
    repeated = execute(sys.executable, "repro.py")
    assert (repeated.code, "FAIL order" in repeated.out) == (1, True)
    (tmp_path / "order.xml").write_text((tmp_path / "<b>race.xml").read_text())
    assert distcheck("kernels", *files, "--expect", "k").code == 1


def test_an_algorithm_is_written_and_proven(distcheck, tmp_path):
    done = distcheck(
        "kernels", "bruck", "--ranks", 5, "--collective", "all_gather", "--xml", "b.xml"
    )
    assert (done.code, done.err) == (0, "")
    assert done.out.startswith("b.xml: all_gather on 5 ranks, in place and out of place")
    assert (tmp_path / "b.xml").read_text().startswith('<algo name="bruck"')


@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("right.xml --ranks 2", "--ranks has no meaning for an MSCCL file"),
        ("right.xml --html right.xml", "right.xml"),
        ("ring --xml r.xml", "needs --ranks"),
        ("ring --ranks 2 --collective reduce --xml r.xml", "and not reduce"),
        ("ring --allow order", "--allow has no meaning without an MSCCL file"),
        ("right.xml -k nothing", "no case matches"),
        ("ring --ranks 2 --xml ring", "ends in .xml"),
        ("toch", "Did you mean torch?"),
    ],
)
def test_options_that_do_not_fit_are_refused(distcheck, words, message):
    refused(distcheck("kernels", *words.split()), message)


@pytest.mark.browser
def test_the_page_draws_the_steps_and_marks_those_at_fault(distcheck, browser, tmp_path):
    assert distcheck("kernels", "right.xml", "<b>race.xml", "--html", "p.html").code == 1
    with browser.new_page(viewport={"width": 390, "height": 800}, offline=True) as page:
        page.goto((tmp_path / "p.html").as_uri())
        expect(page.locator("#verdict")).to_contain_text("1 of 2 schedules is wrong")
        expect(page.locator("h2").first).to_contain_text("<b>race.xml")
        wrong, right = page.locator(".graph").all()
        expect(wrong.locator("g.fail")).to_have_count(2)
        for part, count in {"g": 6, "g.fail": 0, ".message": 2, ".dependency": 2}.items():
            expect(right.locator(part)).to_have_count(count)
        assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.browser
def test_a_phone_shows_the_order_that_is_at_fault_and_the_unreadable_file(
    distcheck, browser, tmp_path
):
    done = distcheck("kernels", "right.xml", "order.xml", "broken.xml", "--html", "p.html")
    assert done.code == 2
    with browser.new_page(viewport={"width": 390, "height": 800}, offline=True) as page:
        page.goto((tmp_path / "p.html").as_uri())
        expect(page.locator("h1")).to_have_text("1 of 3 schedules is wrong, and 1 cannot be read")
        expect(page.locator(".unreadable")).to_contain_text("broken.xml")
        expect(page.locator(".unreadable")).to_contain_text("not well-formed")
        expect(page.locator("article")).to_contain_text("--allow order")
        expect(page.locator("g.fail")).to_contain_text(["i0 + s0 + s1 → i0"] * 2)
        expect(page.locator("g.fail")).to_contain_text(["ranks 0 + 1 + 2", "ranks 2 + 0 + 1"])
        for step in page.locator("g.fail").all():
            box = step.bounding_box()
            assert box["x"] + box["width"] < 390
