from xml.etree import ElementTree

import pytest
from report_samples import AWKWARD_SHOWN, REPRO, SUM, awkward, every_status, minimal

from distcheck.reports.suite import junit, terminal
from distcheck.reports.suite.model import Run


def parse(run):
    return ElementTree.fromstring(junit.render(run).encode("utf-8"))


def totals(element):
    return [int(element.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def test_each_subject_is_a_suite_that_counts_all_its_cases():
    root = parse(every_status())
    assert {suite.get("name"): totals(suite) for suite in root} == {
        "mine.py:make": [10, 3, 2, 3],
        "tf.mirrored": [10, 0, 0, 0],
    }
    assert root.attrib == {
        "name": "distcheck",
        "tests": "20",
        "failures": "3",
        "errors": "2",
        "time": "0.750",
    }


def test_jenkins_knows_every_attribute():
    """Its xUnit plugin refuses a file with an attribute that its `junit-10.xsd` lacks."""
    assert {(e.tag, *sorted(e.attrib)) for e in parse(every_status()).iter()} == {
        ("testsuites", "errors", "failures", "name", "tests", "time"),
        ("testsuite", "errors", "failures", "name", "skipped", "tests", "time"),
        ("properties",),
        ("property", "name", "value"),
        ("testcase", "classname", "name", "time"),
        ("failure", "message", "type"),
        ("error", "message", "type"),
        ("skipped", "message", "type"),
    }


@pytest.mark.parametrize(
    ("check", "tag", "message"),
    [
        ("gather.axis", "failure", "fail: ValueError: no such axis"),
        ("variable.read", "failure", "unexpected-pass: Was expected to fail."),
        ("gather.empty", "error", "crash: killed by SIGSEGV"),
        ("gather.ragged", "error", "timeout: no answer in 30 s"),
        ("variable.assign", "skipped", "known: Assigns on the first replica only."),
        ("variable.shard", "skipped", "unsupported: Has no sharded variables."),
        ("all_reduce.mean", "skipped", "blocked: all_reduce.sum failed"),
    ],
)
def test_a_status_becomes_an_element_with_its_reason(check, tag, message):
    [verdict] = parse(every_status()).find(f"testsuite/testcase[@name='{check} (eager)']")
    assert (verdict.tag, verdict.get("message")) == (tag, message)


def test_a_failure_reads_as_in_the_terminal():
    run = every_status()
    failed = next(result for result in run.results if result.check == SUM)
    failure = parse(run).find(".//failure")
    assert failure.text == terminal.explain(failed, run.clauses[failed.clause])
    assert REPRO in failure.text
    assert failure.get("message").startswith("fail: expected [1 9007199254740993]")


def test_cases_that_differ_in_subject_or_mode_have_different_names():
    cases = parse(every_status()).iter("testcase")
    assert len({(case.get("classname"), case.get("name")) for case in cases}) == 20


def test_any_text_gives_valid_xml():
    suite = parse(awkward()).find("testsuite")
    assert suite.get("name") == AWKWARD_SHOWN
    assert AWKWARD_SHOWN in suite.find("testcase/failure").text


def test_a_stopped_run_says_so_beside_its_environment():
    run = minimal().model_copy(update={"complete": False})
    properties = {p.get("name"): p.get("value") for p in parse(run)[0].iter("property")}
    assert properties == {"tensorflow": "2.22.0", "python": "3.11.7", "complete": "false"}


def test_a_run_without_a_verdict_does_not_look_passed():
    run = every_status()
    passed = [result for result in run.results if result.status == "pass"]
    root = parse(run.model_copy(update={"results": passed, "complete": False}))
    assert root.get("errors") == "1"
    assert "no verdict" in root.find(".//error").get("message")
    assert parse(run.model_copy(update={"results": passed})).get("errors") == "0"


def test_an_empty_run_has_no_suites():
    root = parse(Run(results=[]))
    assert (list(root), root.get("tests")) == ([], "0")
