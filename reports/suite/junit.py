"""The report for a CI server, as JUnit XML."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from distcheck.reports.common.text import printable
from distcheck.reports.suite.evidence import gist
from distcheck.reports.suite.model import Result, Run, Status
from distcheck.reports.suite.terminal import explain

_TAGS: dict[Status, str] = {
    "fail": "failure",
    "unexpected-pass": "failure",
    "crash": "error",
    "timeout": "error",
    "known": "skipped",
    "unsupported": "skipped",
    "blocked": "skipped",
}
_NO_VERDICT = Result(
    check="the run has a verdict",
    clause="run",
    subject="distcheck",
    mode="eager",
    status="crash",
    reason="There is no verdict. The command's output says what was not checked.",
)
"""Stands for what an incomplete run lacks. A server would otherwise show that run as passed."""


def render(run: Run) -> str:
    """Returns a document with a test suite for each subject and a test case for each case."""
    by_subject: dict[str, list[Result]] = defaultdict(list)
    shown = [*run.results, _NO_VERDICT] if run.conforms and not run.complete else run.results
    for result in shown:
        by_subject[result.subject].append(result)

    root = Element("testsuites", name="distcheck", attrib=_totals(shown))
    del root.attrib["skipped"]  # Jenkins's schema allows it only on a suite.
    for subject, results in by_subject.items():
        suite = SubElement(root, "testsuite", name=printable(subject), attrib=_totals(results))
        properties = SubElement(suite, "properties")
        for name, value in _properties(run, subject).items():
            SubElement(properties, "property", name=printable(name), value=printable(value))
        suite.extend([_testcase(result, run) for result in results])
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'


def _totals(results: Sequence[Result]) -> dict[str, str]:
    tags = Counter(_TAGS.get(result.status) for result in results)
    return {
        "tests": str(len(results)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "skipped": str(tags["skipped"]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }


def _properties(run: Run, subject: str) -> dict[str, str]:
    properties = run.environment | {"complete": str(run.complete).lower()}
    if info := run.subjects.get(subject):
        properties |= {"kind": info.kind, "replicas": str(info.replicas)}
    return properties


def _testcase(result: Result, run: Run) -> Element:
    # Servers identify a test by class name and name alone, so these hold the subject and the mode.
    case = Element(
        "testcase",
        classname=printable(f"{result.subject}.{result.clause}"),
        name=printable(f"{result.check} ({result.mode})"),
        time=f"{result.seconds:.3f}",
    )
    if tag := _TAGS.get(result.status):
        message = ": ".join(filter(None, [result.status, gist(result)]))
        verdict = SubElement(case, tag, type=result.status, message=message)
        verdict.text = explain(result, run.clauses.get(result.clause))
    return case
